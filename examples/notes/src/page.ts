// Small helpers for the page. Users' text only ever becomes text nodes.

export const find = <T extends HTMLElement>(selector: string) => document.querySelector(selector) as T;

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]>,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Shows an error, or with no argument takes the last one away. */
export function showProblem(error?: Error): void {
  find("#problem").textContent = error?.message ?? "";
}

/** Calls `add` with what is typed into a form. The form is cleared only once that has succeeded. */
export function onAdd(selector: string, add: (title: string) => Promise<unknown>): void {
  const form = find<HTMLFormElement>(selector);
  form.onsubmit = (event) => {
    event.preventDefault();
    add(find<HTMLInputElement>(`${selector} input`).value).then(() => form.reset(), showProblem);
  };
}
