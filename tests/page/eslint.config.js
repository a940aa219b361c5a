import css from "@eslint/css";
import js from "@eslint/js";
import globals from "globals";

// These would let a name become markup.
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }));

export default [
  {
    files: ["**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: { ...js.configs.recommended.rules, "no-restricted-properties": ["error", ...markup] },
  },
  {
    files: ["**/*.css"],
    language: "css/css",
    plugins: { css },
    rules: { ...css.configs.recommended.rules, "css/use-baseline": ["error", { available: "newly" }] },
  },
];
