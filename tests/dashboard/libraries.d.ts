// The names under which the libraries in the dashboard's `vendor` directory put themselves.

interface Window {
  preact: typeof import("preact");
  preactHooks: typeof import("preact/hooks");
  htm: typeof import("htm").default;
  Diff: typeof import("diff");
}
