// The status page. The fragment of its address names the pipeline and the table on show.

import { byId, cells, chart, html, moment, show, size, span, table, whole } from "./draw.js";

/**
 * @typedef {{time: number, code: string, what: string, cause: ?string, fix: ?string}} Fault
 * @typedef {{table: string, since: number, cause: string}} Difference
 * @typedef {{file: string, offset: number}} Position
 * @typedef {{table: string, state: string, rows: number, bytes: number, errors: number}} TableRow
 *
 * @typedef {object} Pipeline
 * @property {string} name
 * @property {string} phase
 * @property {boolean} stalled
 * @property {boolean} purged
 * @property {?("source" | "tailrace" | "sink")} bottleneck
 * @property {?Position} position
 * @property {?number} lag_seconds
 * @property {?number} lag_bytes
 * @property {?number} purge_seconds
 * @property {?number} rows_per_second
 * @property {number} rows
 * @property {number} tables_to_read
 * @property {{table: string, rows: number, estimate: ?number, seconds_left: ?number}[]} reading
 * @property {{table: string, error: Fault}[]} set_aside
 * @property {Difference[]} repairing
 * @property {Difference[]} differing
 * @property {{kind: string, table: ?string, count: number, text: string}[]} warnings
 * @property {?Fault} last_error
 * @property {{time: number, rows_per_second: number, lag_seconds: ?number}[]} samples
 *
 * @typedef {object} TableDetail
 * @property {string} table
 * @property {?{name: string, type: string, nullable: boolean, key: boolean}[]} columns
 * @property {{time: number, position: Position, changes: string[]}[]} history
 */

const SHOWN_TABLES = 50;
/** Up to this many notices of one kind are shown each by itself. */
const LISTED = 3;
const TROUBLES = ["set-aside", "repairing", "differs"];
const SIDES = { source: "MySQL", tailrace: "Tailrace", sink: "The sink" };
/** @type {Record<string, string>} */
const TONES = { streaming: "good", snapshot: "busy", reading: "busy", repairing: "busy", differs: "warn", starting: "busy", waiting: "dim", paused: "warn" };

const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
const token = /** @type {HTMLInputElement} */ (byId("token"));
const filter = /** @type {HTMLInputElement} */ (byId("filter"));

/** @param {string[]} parts */
const address = (...parts) => ["api/v1/pipelines", ...parts.map(encodeURIComponent)].join("/");

/** @param {Record<string, string>} choice */
const link = (choice) => `#${new URLSearchParams(choice)}`;

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function call(path, options) {
  const response = await fetch(path, { signal: AbortSignal.timeout(5000), ...options });
  const body = await response.json();
  if (!response.ok) throw new Error(`${body.error}: ${body.fix}`);
  return body;
}

/** @param {string} state */
const pill = (state) => html("span", { class: `pill ${TONES[state] ?? "bad"}` }, state.replace("-", " "));

/** @param {Pipeline} pipeline */
const stateOf = (pipeline) => (pipeline.stalled ? "stalled" : pipeline.phase);

/** @param {Position} position */
const place = ({ file, offset }) => `${file}:${offset}`;

/** @param {Pipeline} pipeline */
function verdict({ phase, stalled, bottleneck, set_aside, repairing, differing }) {
  const side = bottleneck && SIDES[bottleneck];
  const counts = { "set aside": set_aside.length, "being repaired": repairing.length, "that differ": differing.length };
  const aside = Object.entries(counts).map(([state, count]) => (count ? ` Tables ${state}: ${count}.` : "")).join("");
  if (phase === "failed") return "It has stopped. The error below says how to go on.";
  if (phase === "retrying" || stalled) return `No data flows. ${side ?? "Something"} holds it up.`;
  if (phase === "paused") return "Paused. Changes wait in the binlog.";
  if (phase === "standby") return "Another worker of the group has it.";
  if (phase === "starting" || phase === "stopped") return "No data flows yet.";
  return (side ? `Data flows. ${side} sets the pace.` : "Data flows, and it keeps up with MySQL.") + aside;
}

/**
 * @param {string} title
 * @param {string} value
 * @param {string} note
 * @param {string | false} [tone]
 */
const figure = (title, value, note, tone = false) =>
  html("div", { class: "card" }, html("small", {}, title), html("strong", { class: tone }, value), html("small", {}, note));

/** @param {Pipeline} pipeline */
function figures({ rows, rows_per_second, lag_seconds, lag_bytes, purge_seconds, purged, bottleneck, position }) {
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
function snapshot({ tables_to_read, reading }) {
  if (!tables_to_read) return [];
  const bars = reading.map(({ table, rows, estimate, seconds_left }) => {
    const left = seconds_left === null ? "" : `, ${span(seconds_left)} left`;
    const progress = `${whole(rows)}${estimate ? ` of about ${whole(estimate)}` : ""} rows${left}`;
    const bar = html("progress", { max: estimate ?? false, value: estimate ? rows : false, "aria-label": table });
    return html("div", {}, html("p", {}, table, html("span", { class: "dim" }, ` · ${progress}`)), bar);
  });
  return [html("div", { class: "heading" }, html("h3", {}, "Snapshot"), html("small", {}, `tables to go: ${whole(tables_to_read)}`)), ...bars];
}

/**
 * Sets what is between backticks as code.
 * @param {string} text
 */
const prose = (text) => text.split("`").map((part, at) => (at % 2 ? html("code", {}, part) : part));

/**
 * @param {string} tone
 * @param {string} title
 * @param {Fault} fault
 */
const faultNotice = (tone, title, { time, code, what, cause, fix }) =>
  html(
    "div",
    { class: `notice ${tone}` },
    html("h3", {}, title, html("small", {}, ` · ${code} · ${moment(time)}`)),
    html("p", {}, ...prose(cause ? `${what}: ${cause}` : what)),
    fix !== null && html("p", { class: "dim" }, ...prose(`Fix: ${fix}`)),
  );

/**
 * A notice for each table, or one for all if they are many.
 * @param {string} tone
 * @param {string} kind
 * @param {{table: ?string, note: string, text: string}[]} all
 */
function noticesOfKind(tone, kind, all) {
  const tables = all.slice(0, LISTED).map(({ table }) => table).join(", ");
  const shown = all.length > LISTED ? [{ ...all[0], table: `${tables} and ${whole(all.length - LISTED)} more`, note: "" }] : all;
  return shown.map(({ table, note, text }) => {
    const title = html("h3", {}, table ? `${table}: ${kind}` : kind, note !== "" && html("small", {}, ` · ${note}`));
    return html("div", { class: `notice ${tone}` }, title, html("p", {}, ...prose(text)));
  });
}

/** @param {Difference} difference */
const sinceWhen = ({ table, since, cause }) => ({ table, note: `since ${moment(since)}`, text: cause });

/** @param {Pipeline} pipeline */
function notices({ phase, last_error, set_aside, repairing, differing, warnings }) {
  const isCurrent = phase === "retrying" || phase === "failed";
  const error = set_aside.some((aside) => aside.error.what === last_error?.what) ? null : last_error;
  const kinds = new Set(warnings.map(({ kind }) => kind).filter((kind) => kind !== "set-aside"));
  const counted = warnings.map((warning) => ({ ...warning, note: warning.count > 1 ? `${whole(warning.count)} times` : "" }));
  return [
    error && faultNotice(isCurrent ? "bad" : "dim", isCurrent ? "Error" : "An earlier error", error),
    ...set_aside.map((aside) => faultNotice("bad", `${aside.table} is set aside`, aside.error)),
    ...noticesOfKind("warn", "differs from its topic", differing.map(sinceWhen)),
    ...noticesOfKind("dim", "being repaired", repairing.map(sinceWhen)),
    ...[...kinds].flatMap((kind) => noticesOfKind("warn", kind, counted.filter((warning) => warning.kind === kind))),
  ];
}

/**
 * @param {string} pipeline
 * @param {TableRow[]} all
 * @param {TableRow} [chosen]
 */
function tableList(pipeline, all, chosen) {
  const found = all.filter(({ table }) => table.toLowerCase().includes(filter.value.toLowerCase()));
  found.sort((a, b) => +TROUBLES.includes(b.state) - +TROUBLES.includes(a.state));
  const rows = found.slice(0, SHOWN_TABLES).map((row) => {
    const name = html("a", { href: link({ pipeline, table: row.table }) }, row.table);
    return html("tr", { "aria-current": row === chosen && "true" }, ...cells(name, pill(row.state), whole(row.rows), size(row.bytes), whole(row.errors)));
  });
  return [
    table(["Table", "State", "Rows", "Bytes", "Errors"], rows),
    found.length > SHOWN_TABLES && html("small", {}, `${whole(found.length - SHOWN_TABLES)} more; the filter finds them.`),
  ];
}

/** @param {TableDetail} detail */
function tableDetail({ table: name, columns, history }) {
  const rows = (columns ?? []).map(({ name, type, nullable, key }) =>
    html("tr", {}, ...cells(name, html("code", {}, type), key ? html("span", { class: "pill busy" }, "key") : html("small", {}, nullable ? "" : "not null"))),
  );
  const revisions = history.toReversed().map(({ time, position, changes }) =>
    html("li", {}, html("small", {}, `${moment(time / 1e6)} · ${place(position)}`), html("p", {}, ...prose(changes.join("; ")))),
  );
  return [
    html("div", { class: "heading" }, html("h3", {}, name), html("button", { id: "again", type: "button" }, "Read again")),
    columns ? table(["Column", "Type", ""], rows) : html("p", { class: "dim" }, "Its columns are not known."),
    html("h3", {}, "Schema changes"),
    revisions.length ? html("ol", {}, ...revisions) : html("p", { class: "dim" }, "None since it was captured."),
  ];
}

/**
 * @param {string} question
 * @param {string} consequence
 * @param {string} path
 * @param {object} [body]
 */
function confirm(question, consequence, path, body) {
  show("question", question);
  show("consequence", consequence);
  show("refusal");
  byId("proceed").onclick = async () => {
    try {
      await call(path, { method: "POST", headers: { Authorization: `Bearer ${token.value}` }, body: JSON.stringify(body) });
      dialog.close();
    } catch (error) {
      show("refusal", ...prose(/** @type {Error} */ (error).message));
    }
  };
  dialog.showModal();
}

async function load() {
  const choice = new URLSearchParams(location.hash.slice(1));
  /** @type {Pipeline[]} */
  const all = await call(address());
  const { name } = all.find(({ name }) => name === choice.get("pipeline")) ?? all[0];
  /** @type {[Pipeline, TableRow[]]} */
  const [pipeline, tables] = await Promise.all([call(address(name)), call(address(name, "tables"))]);
  const chosen = tables.find(({ table }) => table === choice.get("table")) ?? tables.at(0);
  /** @type {TableDetail | undefined} */
  const detail = chosen && (await call(address(name, "tables", chosen.table)));
  return { all, pipeline, tables, chosen, detail };
}

/** @param {Awaited<ReturnType<typeof load>>} view */
function draw({ all, pipeline, tables, chosen, detail }) {
  const { name, samples } = pipeline;
  const entries = all.map((other) => {
    const state = stateOf(other);
    const tone = state === "streaming" && other.set_aside.length + other.differing.length ? "warn" : (TONES[state] ?? "bad");
    const note = html("small", {}, other.lag_seconds === null ? state : `${state} · ${span(other.lag_seconds)}`);
    return html("a", { href: link({ pipeline: other.name }), "aria-current": other.name === name && "page" }, html("span", { class: `dot ${tone}` }), other.name, note);
  });
  document.title = `${name}: ${stateOf(pipeline)} · Tailrace`;
  show("pipelines", ...entries);
  show("title", name, pill(stateOf(pipeline)));
  show("verdict", verdict(pipeline));
  show("figures", ...figures(pipeline));
  show("throughput", chart(samples.map(({ time, rows_per_second }) => ({ time, value: rows_per_second }))));
  show("lag", chart(samples.map(({ time, lag_seconds }) => ({ time, value: lag_seconds })), span));
  show("snapshot", ...snapshot(pipeline));
  show("notices", ...notices(pipeline));
  show("tables", ...tableList(name, tables, chosen));
  show("table", ...(detail ? tableDetail(detail) : [html("p", { class: "dim" }, "No table is captured yet.")]));
  const isPaused = pipeline.phase === "paused";
  show("pause", isPaused ? "Resume" : "Pause");
  byId("pause").onclick = () =>
    isPaused
      ? confirm(`Resume ${name}?`, "It goes on from its checkpoint.", address(name, "resume"))
      : confirm(`Pause ${name}?`, "Nothing is published until you resume it, and MySQL may purge what waits.", address(name, "pause"));
  if (detail) {
    const consequence = "Its rows are sent once more. A retracting consumer double-counts them, and they bring no missed deletes.";
    byId("again").onclick = () => confirm(`Read ${detail.table} again?`, consequence, address(name, "snapshot"), { tables: [detail.table] });
  }
}

let latest = 0;

async function refresh() {
  const turn = ++latest;
  try {
    const view = await load();
    if (turn === latest) draw(view);
    byId("offline").hidden = true;
  } catch (error) {
    show("offline", `Tailrace does not answer, so this page is out of date: ${/** @type {Error} */ (error).message}`);
    byId("offline").hidden = false;
  }
}

byId("cancel").onclick = () => dialog.close();
token.addEventListener("keydown", ({ key }) => key === "Enter" && byId("proceed").click());
filter.oninput = refresh;
addEventListener("hashchange", refresh);
for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
