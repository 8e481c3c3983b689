import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

/** Imports point one way: each layer is kept from those above it. */
const LAYERS = ["resources", "pulumi", "steps", "ssh", "plan", "config"];
const layering = LAYERS.slice(1).map((layer, index) => ({
  files: [`provider/${layer}/**`],
  rules: {
    "no-restricted-imports": [
      "error",
      { patterns: [{ regex: `^(\\.\\./)+(${LAYERS.slice(0, index + 1).join("|")})/` }] },
    ],
  },
}));

export default defineConfig(
  { ignores: ["dist", "temp", "**/node_modules"] },
  js.configs.recommended,
  {
    files: ["**/*.ts"],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  },
  {
    files: ["provider/**/*.ts", "sdk/**/*.ts"],
    rules: { "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }] },
  },
  ...layering,
  {
    files: ["**/*.js"],
    languageOptions: {
      sourceType: "commonjs",
      globals: { Buffer: "readonly", console: "readonly", process: "readonly" },
    },
  },
);
