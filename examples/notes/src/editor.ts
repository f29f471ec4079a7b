// CodeMirror on a shared text.

import { defaultKeymap } from "@codemirror/commands";
import { EditorState } from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";
import type { Client } from "leaflog/browser";
import { TextProvider, type TextStatus } from "leaflog/yjs";
import { yCollab, yUndoManagerKeymap } from "y-codemirror.next";

import { find, showProblem } from "./page.js";

const WORDS: Record<TextStatus, string> = {
  connecting: "Opening…",
  saving: "Saving…",
  saved: "Saved",
  offline: "Offline: keep this page open",
  failed: "Not saved: copy your text",
};

/** The texts that are open, or that have been left before all their edits were saved. */
const providers = new Set<TextProvider>();
addEventListener("beforeunload", (event) => {
  if ([...providers].some((provider) => provider.hasUnsavedEdits)) event.preventDefault();
});

/** Shows the text at `path`, and returns a function that takes it away again. */
export function showEditor(db: Client, path: string): () => void {
  let isShown = true;
  const onStatus = (status: TextStatus, error?: Error) => {
    if (isShown) find("#saved").textContent = WORDS[status];
    if (status === "failed") showProblem(error);
  };
  const provider = new TextProvider(db, path, { onStatus });
  providers.add(provider);
  onStatus(provider.status);
  const editor = new EditorView({
    parent: find("#editor"),
    extensions: [
      // CodeMirror would count "\r\n" as one character, and Yjs as two, so edits would land in the wrong place.
      EditorState.lineSeparator.of("\n"),
      EditorView.lineWrapping,
      EditorView.contentAttributes.of({ "aria-label": "The note's text" }),
      keymap.of([...yUndoManagerKeymap, ...defaultKeymap]),
      yCollab(provider.text, null),
    ],
  });
  return () => {
    isShown = false;
    editor.destroy();
    provider.close().then(() => providers.delete(provider), showProblem);
  };
}
