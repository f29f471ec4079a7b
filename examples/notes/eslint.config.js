import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [{ ignores: ["public/dist"] }, js.configs.recommended, ...typescript.configs.recommended];
