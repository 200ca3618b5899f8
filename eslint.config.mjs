import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig(
  { ignores: [".venv*", "htmlcov", "zupflow", "**/dist", "**/generated"] },
  {
    files: ["**/*.{ts,tsx}"],
    extends: [js.configs.recommended, typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  },
  {
    files: ["**/*.mjs"],
    extends: [js.configs.recommended],
    rules: { "no-undef": "off" }, // These scripts use Node's globals.
  },
);
