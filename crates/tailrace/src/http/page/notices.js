// What has gone wrong, each with the whole way out.

import { button, html, moment, prose, whole } from "./draw.js";

/**
 * @typedef {import("./api.js").Pipeline} Pipeline
 * @typedef {import("./api.js").Fault} Fault
 * @typedef {import("./draw.js").Child} Child
 */

/** Up to this many notices of one kind are shown each by itself. */
const LISTED = 3;

/** @param {string} text */
const advice = (text) => html("p", { class: "dim" }, ...prose(text));

/**
 * @param {string} tone
 * @param {string} title
 * @param {Fault} fault
 * @param {Child[]} more
 */
export const faultNotice = (tone, title, { time, code, what, cause, fix }, ...more) =>
  html(
    "div",
    { class: `notice ${tone}`, "data-key": title },
    html("h3", {}, title, html("small", {}, ` · ${code} · ${moment(time)}`)),
    html("p", {}, ...prose(cause ? `${what}: ${cause}` : what)),
    fix !== null && advice(`Fix: ${fix}`),
    ...more,
  );

/**
 * A notice for each table, or one for all if they are many.
 * @param {string} tone
 * @param {string} kind
 * @param {{table: ?string, note: string, text: string}[]} all
 * @param {() => Child[]} [more]
 */
function noticesOfKind(tone, kind, all, more = () => []) {
  const tables = all.slice(0, LISTED).map(({ table }) => table).join(", ");
  const shown = all.length > LISTED ? [{ ...all[0], table: `${tables} and ${whole(all.length - LISTED)} more`, note: "" }] : all;
  return shown.map(({ table, note, text }) => {
    const title = html("h3", {}, table ? `${table}: ${kind}` : kind, note !== "" && html("small", {}, ` · ${note}`));
    return html("div", { class: `notice ${tone}`, "data-key": `${kind} ${table}` }, title, html("p", {}, ...prose(text)), ...more());
  });
}

/** @param {import("./api.js").Difference} difference */
const sinceWhen = ({ table, since, cause }) => ({ table, note: `since ${moment(since)}`, text: cause });

/** @param {Pipeline} pipeline */
function lastError({ phase, last_error, set_aside }) {
  if (!last_error || set_aside.some(({ error }) => error.what === last_error.what)) return null;
  if (phase === "retrying") return faultNotice("bad", "Error", last_error, advice("It tries again by itself, from its checkpoint."));
  if (phase !== "failed") return faultNotice("dim", "The last error", last_error);
  return faultNotice("bad", "Error", last_error, advice("Then reload it, or restart the process. It goes on from its checkpoint."), button("Reload", "reload"));
}

/** @param {{table: string, error: Fault}} aside */
const setAside = ({ table, error }) =>
  faultNotice(
    "bad",
    `${table} is set aside`,
    error,
    advice("Its changes are not published until you then bring it back: a repair sends what consumers have missed, and a snapshot sends every row too."),
    button("Repair", "repair", table),
    button("Read again", "snapshot", table),
  );

/** @param {Pipeline} pipeline */
export function notices(pipeline) {
  const { set_aside, repairing, differing, warnings } = pipeline;
  const kinds = new Set(warnings.map(({ kind }) => kind).filter((kind) => kind !== "set-aside"));
  const counted = warnings.map((warning) => ({ ...warning, note: warning.count > 1 ? `${whole(warning.count)} times` : "" }));
  return [
    lastError(pipeline),
    ...set_aside.map(setAside),
    ...noticesOfKind("warn", "differs from its topic", differing.map(sinceWhen), () => [advice("A repair sends the difference."), button("Repair", "repair")]),
    ...noticesOfKind("dim", "being repaired", repairing.map(sinceWhen), () => [advice("The pipeline does this by itself.")]),
    ...[...kinds].flatMap((kind) => noticesOfKind("warn", kind, counted.filter((warning) => warning.kind === kind))),
  ];
}
