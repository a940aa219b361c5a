// The token, which this tab keeps once it has been entered.

import { byId, prose, show } from "./draw.js";

export const WHICH_TOKEN = "the token that Tailrace was started with, from `--token-file` or `TAILRACE_TOKEN`";

const form = /** @type {HTMLFormElement} */ (byId("unlock"));
const field = /** @type {HTMLInputElement} */ (byId("token"));

export const token = () => sessionStorage.getItem("token") ?? "";

/**
 * Shows or hides the form that asks for it.
 * @param {boolean} isLocked
 */
export function lock(isLocked) {
  form.hidden = !isLocked;
  show("locked", ...prose(token() ? `That is not ${WHICH_TOKEN}.` : `Enter ${WHICH_TOKEN}.`));
}

/** @param {() => void} refresh */
export function onToken(refresh) {
  form.onsubmit = (event) => {
    event.preventDefault();
    // A header can carry nothing else.
    sessionStorage.setItem("token", field.value.trim().replace(/[^ -~]/g, "?"));
    field.value = "";
    refresh();
  };
}
