// Starts the page.
//
// `core` talks to the service and keeps state, `parts` are the pieces that several views share, and `views` are the pages.
// Each of the three imports only from itself and from those before it.

import { stayConnected } from "./core/connection.js";
import { html, render } from "./core/libraries.js";
import { takeToken } from "./core/token.js";
import { Frame } from "./views/frame.js";

/** Puts the keyboard's focus on the view's heading when whatever had it is taken off the page. */
function keepFocus() {
  /** @type {Element | null} */
  let focused = null;
  addEventListener("focusin", () => (focused = document.activeElement));
  new MutationObserver(() => {
    if (focused && !focused.isConnected && document.activeElement === document.body) {
      document.querySelector("h1")?.focus({ preventScroll: true });
    }
  }).observe(document.body, { childList: true, subtree: true });
}

await takeToken();
addEventListener("hashchange", takeToken);
render(html`<${Frame} />`, document.body.appendChild(document.createElement("div")));
keepFocus();
await stayConnected();
