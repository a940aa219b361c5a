// The status page. The fragment of its address names the pipeline and the table on show.

import { call } from "./api.js";
import { confirm } from "./commands.js";
import { button, byId, chart, moment, prose, show, span } from "./draw.js";
import { notices } from "./notices.js";
import { entry, figures, snapshot, stateOf, title, verdict } from "./overview.js";
import { noTable, tableDetail, tableList } from "./tables.js";
import { lock, onToken, token } from "./token.js";
import { verification } from "./verify.js";

/**
 * @typedef {import("./api.js").Pipeline} Pipeline
 *
 * @typedef {object} View
 * @property {number} time in seconds since 1970
 * @property {URLSearchParams} choice
 * @property {Pipeline[]} all
 * @property {Pipeline} [pipeline] absent if the address names one that is not here
 * @property {import("./api.js").TableRow[]} [tables]
 * @property {import("./api.js").TableDetail} [detail]
 * @property {?import("./api.js").Comparison} [comparison]
 */

const filter = /** @type {HTMLInputElement} */ (byId("filter"));

/** @type {View | undefined} */
let shown;
let isStale = false;
let latest = 0;

/** @returns {Promise<View>} */
async function load() {
  const choice = new URLSearchParams(location.hash.slice(1));
  /** @type {Pipeline[]} */
  const all = await call([], token());
  const view = { time: Date.now() / 1000, choice, all };
  const name = choice.get("pipeline") ?? all[0].name;
  if (all[0].restricted || !all.some((other) => other.name === name)) return view;
  const [pipeline, tables, comparison] = await Promise.all([[], ["tables"], ["verify"]].map((rest) => call([name, ...rest], token())));
  const table = choice.get("table") ?? tables.at(0)?.table;
  const isKnown = tables.some((/** @type {{table: string}} */ row) => row.table === table);
  return { ...view, pipeline, tables, comparison, detail: isKnown ? await call([name, "tables", table], token()) : undefined };
}

/**
 * No state is shown that Tailrace does not stand behind now.
 * @param {Pipeline} pipeline
 */
const asKnown = (pipeline) => (isStale ? { ...pipeline, phase: "stale" } : pipeline);

/** @param {View} view */
function draw({ choice, all, pipeline: last, tables = [], detail, comparison = null }) {
  const pipeline = last && asKnown(last);
  const isLocked = all[0].restricted ?? false;
  lock(isLocked);
  show("pipelines", ...(isLocked ? [] : all).map((other) => entry(asKnown(other), other.name === pipeline?.name)));
  byId("pipeline").hidden = !pipeline;
  if (isLocked) {
    document.title = "Tailrace";
    show("title", "Tailrace");
    show("verdict", "The names of tables and columns need the token.");
    return show("pause");
  }
  if (!pipeline) {
    document.title = "Not found · Tailrace";
    show("title", "Not found");
    show("verdict", `This process has no pipeline ${choice.get("pipeline")}. The list has those that it runs.`);
    return show("pause");
  }
  const { name, samples } = pipeline;
  document.title = `${name}: ${stateOf(pipeline)} · Tailrace`;
  show("title", ...title(pipeline));
  show("verdict", ...prose(verdict(pipeline)));
  // Only the worker that has a pipeline knows whether it is paused.
  const isUnknown = last.phase === "standby";
  show("pause", (!pipeline.paused || isUnknown) && button("Pause", "pause"), (pipeline.paused || isUnknown) && button("Resume", "resume"));
  show("figures", ...figures(pipeline));
  show("throughput", chart(samples.map(({ time, rows_per_second }) => ({ time, value: rows_per_second }))));
  show("lag", chart(samples.map(({ time, lag_seconds }) => ({ time, value: lag_seconds })), span));
  show("snapshot", ...snapshot(pipeline));
  show("notices", ...notices(pipeline));
  show("verification", ...verification(comparison));
  show("tables", ...tableList(pipeline, tables, filter.value, detail?.table));
  show("table", ...(detail ? tableDetail(detail) : noTable(pipeline, choice.get("table"))));
}

function redraw() {
  if (shown) draw(shown);
  document.body.classList.toggle("stale", isStale);
  document.querySelectorAll("main button").forEach((button) => button.toggleAttribute("disabled", isStale));
  show("offline", isStale && `Tailrace does not answer${shown ? `, and this page is from ${moment(shown.time)}` : ""}. It keeps trying.`);
}

/** Brings the chosen table's heading and its first columns into view. */
function reveal() {
  const { top } = byId("table").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) byId("table").scrollIntoView();
}

async function refresh() {
  const turn = ++latest;
  const view = await load().catch(() => undefined);
  if (turn !== latest) return;
  const before = shown;
  isStale = !view;
  shown = view ?? before;
  if (shown?.pipeline?.name !== before?.pipeline?.name) filter.value = "";
  redraw();
  if (view?.pipeline && view.choice.has("table") && `${view.choice}` !== `${before?.choice}`) reveal();
}

document.querySelector("main")?.addEventListener("click", ({ target }) => {
  const { command, table } = target instanceof HTMLElement ? target.dataset : {};
  if (command && shown?.pipeline) confirm(command, shown.pipeline.name, table, refresh);
});
filter.oninput = redraw;
onToken(refresh);
addEventListener("hashchange", refresh);
// A hidden page's timers may sleep for a minute.
document.addEventListener("visibilitychange", refresh);
for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
