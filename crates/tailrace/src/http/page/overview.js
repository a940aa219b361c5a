// How a pipeline stands: its state, its figures and its snapshot.

import { html, link, pill, place, size, span, tone, whole } from "./draw.js";

/** @typedef {import("./api.js").Pipeline} Pipeline */

const SIDES = { source: "MySQL", tailrace: "Tailrace", sink: "The sink", limit: "The rate limit" };

/** @param {Pipeline} pipeline */
export const stateOf = ({ stalled, phase }) => (stalled && phase !== "stale" ? "stalled" : phase);

/** @param {Pipeline} pipeline */
export const isAtWork = (pipeline) => ["snapshot", "streaming"].includes(stateOf(pipeline));

/** @param {Pipeline} pipeline */
function troubles({ set_aside, repairing, differing }) {
  const counts = { "set aside": set_aside.length, "being repaired": repairing.length, differing: differing.length };
  return Object.entries(counts).flatMap(([state, count]) => (count ? [`${whole(count)} ${state}`] : []));
}

/**
 * A pipeline's line in the side bar.
 * @param {Pipeline} pipeline
 * @param {boolean} isCurrent
 */
export function entry(pipeline, isCurrent) {
  const { name, lag_seconds, set_aside, differing } = pipeline;
  const state = stateOf(pipeline);
  const color = isAtWork(pipeline) && set_aside.length + differing.length ? "warn" : tone(state);
  const note = [state, ...(lag_seconds === null ? [] : [span(lag_seconds)]), ...troubles(pipeline)].join(" · ");
  const attributes = { "data-key": name, href: link({ pipeline: name }), "aria-current": isCurrent && "page" };
  return html("a", attributes, html("span", { class: `dot ${color}` }), name, html("small", {}, note));
}

/** @param {Pipeline} pipeline */
export const title = (pipeline) => [pipeline.name, pill(stateOf(pipeline)), pipeline.paused && !["paused", "stale"].includes(pipeline.phase) && html("span", { class: "pill warn" }, "a pause is stored")];

/** @param {Pipeline} pipeline */
function flow({ phase, stalled, bottleneck }) {
  const side = bottleneck && SIDES[bottleneck];
  if (phase === "stale") return "This is how it last stood.";
  if (phase === "failed") return "It has stopped. The error below says how to go on.";
  if (phase === "retrying" || stalled) return `No data flows. ${side ?? "Something"} holds it up.`;
  if (phase === "paused") return "Paused. Changes wait in the binlog.";
  if (phase === "standby") return "Another worker of the group has it. Commands reach it from here too.";
  if (phase === "stopped") return "It has ended.";
  if (phase === "starting") return "No data flows yet.";
  if (bottleneck === "limit") return "Data flows. The config's `snapshot.rows_per_second` sets the pace.";
  return side ? `Data flows. ${side} sets the pace.` : "Data flows, and it keeps up with MySQL.";
}

/** @param {Pipeline} pipeline */
export function verdict(pipeline) {
  const tables = troubles(pipeline).join(", ");
  return flow(pipeline) + (tables && ` Tables: ${tables}.`);
}

/**
 * @param {string} title
 * @param {string} value
 * @param {string} note
 * @param {string | false} [color]
 */
const figure = (title, value, note, color = false) =>
  html("div", { class: "card" }, html("small", {}, title), html("strong", { class: color }, value), html("small", {}, note));

/** @param {Pipeline} pipeline */
export function figures({ rows, rows_per_second, lag_seconds, lag_bytes, purge_seconds, purged, bottleneck, position }) {
  const purge = purged ? "Purged" : purge_seconds === null ? "No limit known" : span(purge_seconds);
  const urgency = purge_seconds !== null && (purge_seconds < 6 * 3600 ? "bad" : purge_seconds < 86400 && "warn");
  return [
    figure("Rows a second", whole(rows_per_second ?? 0), `${whole(rows)} since the start`),
    figure("Lag", lag_seconds === null ? "–" : span(lag_seconds), lag_bytes === null ? "MySQL's end is not known" : `${size(lag_bytes)} of binlog`, (lag_seconds ?? 0) > 60 && "warn"),
    figure("Binlog is kept for", lag_bytes === null && !purged ? "–" : purge, position ? `at ${place(position)}` : "no position yet", urgency),
    figure("Bottleneck", bottleneck ? SIDES[bottleneck] : "None", bottleneck ? "is where the time goes" : "nothing is waiting"),
  ];
}

/** @param {Pipeline} pipeline */
export function snapshot(pipeline) {
  const { tables_to_read, reading } = pipeline;
  if (!tables_to_read) return [];
  const bars = reading.map(({ table, rows, estimate, seconds_left }) => {
    const left = seconds_left === null || !isAtWork(pipeline) ? "" : `, ${span(seconds_left)} left`;
    const progress = `${whole(rows)}${estimate ? ` of about ${whole(estimate)}` : ""} rows${left}`;
    const bar = html("progress", { max: estimate ?? false, value: estimate ? rows : false, "aria-label": table });
    return html("div", { "data-key": table }, html("p", {}, table, html("span", { class: "dim" }, ` · ${progress}`)), bar);
  });
  return [html("div", { class: "heading" }, html("h3", {}, "Snapshot"), html("small", {}, `tables to go: ${whole(tables_to_read)}`)), ...bars];
}
