// The list of a pipeline's tables, and the one that is chosen.

import { button, cells, html, link, moment, pill, place, prose, size, table, whole } from "./draw.js";
import { isAtWork, stateOf } from "./overview.js";

/**
 * @typedef {import("./api.js").Pipeline} Pipeline
 * @typedef {import("./api.js").TableRow} TableRow
 */

const SHOWN_TABLES = 50;
const TROUBLES = ["set-aside", "repairing", "differs"];

/** @param {string} text */
const remark = (text) => html("p", { class: "dim" }, ...prose(text));

/**
 * @param {Pipeline} pipeline
 * @param {TableRow[]} all
 * @param {string} wanted what the filter has
 * @param {string} [chosen]
 */
export function tableList(pipeline, all, wanted, chosen) {
  const found = all.filter(({ table }) => table.toLowerCase().includes(wanted.trim().toLowerCase()));
  if (!found.length) return [remark(all.length ? "No match." : "No table is known here.")];
  found.sort((a, b) => +TROUBLES.includes(b.state) - +TROUBLES.includes(a.state));
  const shown = found.filter(({ table }, at) => at < SHOWN_TABLES || table === chosen);
  const rows = shown.map((row) => {
    const name = html("a", { href: link({ pipeline: pipeline.name, table: row.table }) }, row.table);
    const state = isAtWork(pipeline) || ["set-aside", "differs"].includes(row.state) ? row.state : stateOf(pipeline);
    const attributes = { "data-key": row.table, "aria-current": row.table === chosen && "true" };
    return html("tr", attributes, ...cells(name, pill(state), whole(row.rows), size(row.bytes), whole(row.errors)));
  });
  return [
    table(["Table", "State", "Rows sent", "Bytes", "Errors"], rows),
    found.length > shown.length && html("small", {}, `${whole(found.length - shown.length)} more; the filter finds them.`),
  ];
}

/**
 * In the place of a table that a link names, or of any.
 * @param {Pipeline} pipeline
 * @param {?string} name
 */
export function noTable({ phase, position }, name) {
  if (phase === "standby") return [remark("The worker that has the pipeline shows its tables.")];
  if (!position) return [remark("Its tables are not known until it has started.")];
  if (name === null) return [remark("No table is captured yet.")];
  return [html("h3", {}, "Not found"), html("p", {}, "This pipeline has no table ", html("code", {}, name), ". It may have been dropped, renamed or left out.")];
}

/** @param {import("./api.js").TableDetail} detail */
export function tableDetail({ table: name, columns, history }) {
  const rows = (columns ?? []).map(({ name, type, nullable, key }) =>
    html("tr", { "data-key": name }, ...cells(name, html("code", {}, type), key ? html("span", { class: "pill busy" }, "key") : html("small", {}, nullable ? "" : "not null"))),
  );
  const revisions = history.toReversed().map(({ time, position, changes }) =>
    html("li", {}, html("small", {}, `${moment(time / 1e6)} · ${place(position)}`), html("p", {}, ...prose(changes.join("; ")))),
  );
  return [
    html("div", { class: "heading" }, html("h3", {}, name), button("Read again", "snapshot", name)),
    columns ? table(["Column", "Type", ""], rows) : remark("Its columns are not known."),
    html("h3", {}, "Schema changes"),
    revisions.length ? html("ol", {}, ...revisions) : remark("None since it was captured."),
  ];
}
