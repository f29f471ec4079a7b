// The libraries in ../vendor, which index.html loads as plain scripts.

export const { render } = window.preact;
export const { useEffect, useErrorBoundary, useId, useLayoutEffect, useMemo, useRef, useState } = window.preactHooks;
export const { diffArrays } = window.Diff;

/** Builds elements. Whatever is put into the template becomes text or an attribute's value, and is never read as HTML. */
export const html = window.htm.bind(window.preact.h);

/** @typedef {import("preact").ComponentChildren} Content */
