import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

/** Imports point one way: each layer is kept from those above it. */
const LAYERS = ["sdk", "resources", "pulumi", "steps", "ssh", "plan", "config"];
const PURE = ["plan", "config"];
const keptFrom = (files, ...patterns) => ({
  files,
  rules: { "no-restricted-imports": ["error", { patterns: patterns.map((regex) => ({ regex })) }] },
});
const anyOf = (layers) => `^(\\.\\.?/)+(${layers.join("|")})/`;
const layering = [
  ...LAYERS.slice(1).map((layer, index) =>
    keptFrom(
      [`provider/${layer}/**`],
      anyOf(LAYERS.slice(0, index + 1)),
      ...(PURE.includes(layer) ? ["^(node:(fs|child_process|timers)|ssh2|@pulumi)"] : []),
    ),
  ),
  keptFrom(["provider/!(index).ts"], anyOf(LAYERS.slice(0, -1))),
];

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
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      // A permit is asked for as proof, and never read.
      "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_permit$" }],
    },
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
