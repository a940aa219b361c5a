// Asks before each command, sends it, and says what has come of it.

import { call, Refusal } from "./api.js";
import { byId, prose, show } from "./draw.js";
import { token, WHICH_TOKEN } from "./token.js";

/**
 * The question, its consequence, and what is said once the pipeline has acknowledged it. NAME is a table or the pipeline.
 * @type {Record<string, [string, string, string]>}
 */
const COMMANDS = {
  pause: ["Pause NAME?", "Nothing is published until you resume it, and MySQL may purge what waits.", "NAME has taken the pause."],
  resume: ["Resume NAME?", "It goes on from its checkpoint.", "NAME has resumed."],
  reload: ["Reload NAME?", "It reads its config again, and goes on from its checkpoint.", "NAME has read its config again."],
  snapshot: ["Read NAME again?", "Its rows are sent once more. A retracting consumer double-counts them.", "NAME is being read again."],
  verify: ["Verify NAME?", "It reads the tables and the topics whole, and changes nothing.", "The comparison of NAME has begun."],
  repair: ["Repair NAME?", "It reads the tables and the topics whole, and sends consumers the difference.", "The repair of NAME has begun."],
};
/** How long an acknowledgement stays, in milliseconds. */
const SHOWN_FOR = 15000;

const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
const proceed = /** @type {HTMLButtonElement} */ (byId("proceed"));

let hiding = 0;

/** @param {string} text */
function acknowledge(text) {
  show("outcome", ...prose(text));
  clearTimeout(hiding);
  hiding = setTimeout(() => show("outcome"), SHOWN_FOR);
}

/** @param {unknown} error */
function explain(error) {
  if (!(error instanceof Refusal)) return "Tailrace has not answered, so the command may or may not be stored.";
  return error.status === 401 ? `This page no longer has ${WHICH_TOKEN}.` : error.message;
}

/**
 * @param {string} command
 * @param {string} pipeline
 * @param {string | undefined} table
 * @param {() => void} done
 */
export function confirm(command, pipeline, table, done) {
  const [question, consequence, success] = COMMANDS[command].map((text) => text.replace("NAME", () => table ?? pipeline));
  show("question", question);
  show("consequence", consequence);
  show("refusal");
  proceed.onclick = async () => {
    proceed.disabled = true;
    show("refusal");
    try {
      const { acknowledged, note } = await call([pipeline, command], token(), table ? { tables: [table] } : {});
      dialog.close();
      acknowledge(acknowledged === false ? `The command is stored; ${note}.` : success);
      done();
    } catch (error) {
      show("refusal", ...prose(explain(error)));
    } finally {
      proceed.disabled = false;
    }
  };
  dialog.showModal();
}

byId("cancel").onclick = () => dialog.close();
