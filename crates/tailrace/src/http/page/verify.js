// The last comparison of topics and tables that this process has run.

import { button, cells, html, moment, prose, table, whole } from "./draw.js";
import { faultNotice } from "./notices.js";

/**
 * @typedef {import("./api.js").Comparison} Comparison
 * @typedef {import("./api.js").TableReport} TableReport
 */

const SHOWN_TABLES = 20;

/** @param {TableReport} report */
const differences = ({ missing, extra, different }) => missing + extra + different;

/** @param {TableReport} report */
const isIncomplete = ({ skipped, unchecked }) => skipped !== null || unchecked > 0;

/** @param {Comparison} comparison */
function summary({ tables, gap, repair }) {
  const rows = tables.reduce((sum, report) => sum + report.rows, 0);
  const differing = tables.reduce((sum, report) => sum + differences(report), 0);
  const incomplete = tables.filter(isIncomplete).length;
  const sentences = [
    `Rows compared: ${whole(rows)}.`,
    gap && "The binlog that the pipeline needs is gone.",
    differing > 0 && `Rows that differ: ${whole(differing)}.`,
    incomplete > 0 && `Tables not compared whole: ${whole(incomplete)}.`,
    !gap && tables.length > 0 && differing + incomplete === 0 && "The topics equal the tables.",
    repair?.refusal && `The repair is not whole: ${repair.refusal}.`,
    repair && (repair.acknowledged ? `Changes sent to repair them: ${whole(repair.sent ?? 0)}.` : `The repair is stored; ${repair.note}.`),
  ];
  return sentences.filter(Boolean).join(" ");
}

/** @param {Comparison} comparison */
function findings(comparison) {
  const notable = comparison.tables.filter((report) => differences(report) > 0 || isIncomplete(report));
  const reports = notable.slice(0, SHOWN_TABLES).map(({ table, missing, extra, different, unchecked, skipped }) => {
    const counts = Object.entries({ missing, extra, different, unchecked }).flatMap(([kind, rows]) => (rows ? [`${whole(rows)} ${kind}`] : []));
    return html("tr", { "data-key": table }, ...cells(table, html("span", {}, ...prose(skipped ?? counts.join(", ")))));
  });
  const keys = (comparison.differences ?? []).map(({ table, kind, key }) => html("tr", {}, ...cells(table, kind, html("code", {}, key))));
  const hidesKeys = comparison.differences === null && notable.some((report) => differences(report) > 0);
  return [
    html("p", {}, ...prose(summary(comparison))),
    reports.length > 0 && table(["Table", "Found"], reports),
    notable.length > SHOWN_TABLES && html("small", {}, `${whole(notable.length - SHOWN_TABLES)} more tables`),
    keys.length > 0 && table(["Table", "Row", "Key"], keys),
    keys.length > 0 && html("small", {}, ...prose("These are the first of each table; `tailrace verify --all` prints every key.")),
    hidesKeys && html("small", {}, "Keys are shown to whoever has entered the token here."),
  ];
}

/** @param {?Comparison} comparison */
export function verification(comparison) {
  const buttons = html("span", { class: "buttons" }, button("Verify", "verify"), button("Repair", "repair"));
  const note = comparison && html("small", {}, ` · ${moment(comparison.began)}`);
  const heading = html("div", { class: "heading" }, html("h3", {}, "Topics and tables", note), buttons);
  if (!comparison) return [heading, html("p", { class: "dim" }, "Verify compares what the topics hold with what MySQL holds.")];
  if (comparison.running) return [heading, html("p", {}, comparison.repairs ? "Comparing and repairing…" : "Comparing…")];
  return [heading, ...(comparison.error ? [faultNotice("bad", "The comparison has failed", comparison.error)] : findings(comparison))];
}
