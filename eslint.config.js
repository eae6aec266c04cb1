import js from "@eslint/js";
import globals from "globals";

const AS_MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "no-shadow": "error",
      "no-restricted-properties": ["error", ...AS_MARKUP.map((property) => ({ property, message: "Use dom.js." }))],
    },
  },
];
