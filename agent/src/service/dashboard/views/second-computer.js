// How to add another computer.

import { html } from "../core/libraries.js";
import { Command } from "../parts/text.js";

/** @param {import("../core/types.js").Status} status */
export function secondComputer({ encryption, machines }) {
  const code = encryption?.store_code;
  return html`<section id="second-computer" class="card stack">
    <h2>Add ${machines.length > 1 ? "another" : "a second"} computer</h2>
    <ol class="steps">
      <li>Share this store's folder with it, through Syncthing, Dropbox or any other sync tool, and let the files arrive.</li>
      <li>Install Leaflog there, and join. Put the folder's place on that computer for FOLDER.
        <${Command} line="agent init FOLDER --join${code ? ` --store-code ${code}` : ""}" /></li>
      ${code && html`<li>That prints a machine code. Approve the computer with it, here under Machines.</li>`}
      <li>Keep it up to date, now and after each login.<${Command} line="agent --folder FOLDER service install" /></li>
    </ol>
  </section>`;
}
