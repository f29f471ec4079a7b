// It is used from the repository's root, so that it reaches the dashboard's own files.

import js from "@eslint/js";
import globals from "globals";

const page = "agent/src/service/dashboard";

/** Keeps the files of one directory from importing those of the directories that build on it. */
const layer = (name, above) => ({
  files: [`${page}/${name}/*.js`],
  rules: { "no-restricted-imports": ["error", { patterns: above.map((other) => `../${other}/*`) }] },
});

export default [
  { ignores: [`${page}/vendor/`] },
  js.configs.recommended,
  { files: [`${page}/**`], languageOptions: { globals: globals.browser } },
  layer("core", ["parts", "views"]),
  layer("parts", ["views"]),
  { files: ["tests/dashboard/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
