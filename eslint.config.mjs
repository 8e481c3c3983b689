import { dirname, relative, resolve, sep } from "node:path";
import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

/**
 * Imports point down this list, so no two folders import each other. A folder that is not listed belongs to the layer
 * of its parent. The files at the top of provider/ come last, except the entry point.
 */
const LAYERS = [
  "sdk/cli",
  "sdk",

  ...[
    "index",
    "resources",
    "pulumi",
    "operations",
    "procedures",
    "phases",
    "components/backup",
    "components/network",
    "components",
    "os",
    "clients",
    "runtime",
    "ssh",
    "scripts",
    "plan/hazards",
    "plan",
    "config/render",
    "config",
    "config/schema",
    "config/values",
    "stored",
  ].map((name) => `provider/${name}`),
  "provider",
];

function layerOf(file) {
  const path = `${relative(import.meta.dirname, file)
    .replaceAll(sep, "/")
    .replace(/\.ts$/, "")}/`;
  return LAYERS.filter((layer) => path.startsWith(`${layer}/`)).sort((a, b) => b.length - a.length)[0];
}

const layers = {
  create(context) {
    const check = ({ source }) => {
      if (!source?.value.startsWith(".")) return;
      const [from, to] = [context.filename, resolve(dirname(context.filename), source.value)].map(layerOf);
      if (LAYERS.indexOf(to) < LAYERS.indexOf(from))
        context.report({ node: source, message: `${from} must not import from ${to}, which is above it.` });
    };
    return { ImportDeclaration: check, ExportNamedDeclaration: check, ExportAllDeclaration: check };
  },
};

/** A WeakMap only adds a field to objects of the program, and ends with them. */
const TOP_LEVEL = ":matches(Program, Program > ExportNamedDeclaration) > VariableDeclaration";
const MODULE_STATE = [
  `${TOP_LEVEL}[kind!='const']`,
  `${TOP_LEVEL} > VariableDeclarator > NewExpression[arguments.length=0][callee.name!='WeakMap']`,
  `${TOP_LEVEL} > VariableDeclarator > :matches(ArrayExpression[elements.length=0], ObjectExpression[properties.length=0])`,
].map((selector) => ({ selector, message: "A module keeps no state. Give it to the Run, with `perRun`." }));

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
    plugins: { local: { rules: { layers } } },
    rules: {
      "local/layers": "error",
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      // A permit is asked for as proof, and never read.
      "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_permit$" }],
    },
  },
  {
    files: ["provider/**/*.ts", "sdk/**/*.ts"],
    // The provider's entry point makes the Run, and the guard watches the program's whole process.
    ignores: ["provider/index.ts", "sdk/program-guard.ts"],
    rules: { "no-restricted-syntax": ["error", ...MODULE_STATE] },
  },
  {
    files: ["provider/{plan,config,stored}/**"],
    rules: {
      "no-restricted-imports": [
        "error",
        { patterns: [{ regex: "^(node:(fs|child_process|timers)|ssh2|@pulumi)", message: "This layer is pure." }] },
      ],
    },
  },
  {
    files: ["**/*.js"],
    languageOptions: {
      sourceType: "commonjs",
      globals: { Buffer: "readonly", console: "readonly", process: "readonly" },
    },
  },
);
