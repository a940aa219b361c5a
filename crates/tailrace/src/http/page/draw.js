// Elements, figures and charts. Text only ever becomes a text node, so no name can become markup.

/** @typedef {Node | string | null | false} Child */

/**
 * @param {Element} element
 * @param {Record<string, string | number | false>} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, String(value));
  }
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

/** @typedef {(tag: string, attributes?: Record<string, string | number | false>, ...children: Child[]) => Element} Maker */

/** @type {Maker} */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {Maker} */
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Leaves what has not changed in place, and with it the focus and the selection.
 * @param {string} id
 * @param {Child[]} children
 */
export function show(id, ...children) {
  const [old, fresh] = [byId(id), [...html("div", {}, ...children).childNodes]];
  fresh.forEach((node, at) => {
    const present = old.childNodes[at];
    if (!present) old.append(node);
    else if (!present.isEqualNode(node)) present.replaceWith(node);
  });
  [...old.childNodes].slice(fresh.length).forEach((node) => node.remove());
}

/**
 * @param {string[]} titles
 * @param {Element[]} rows
 */
export const table = (titles, rows) =>
  html("table", {}, html("thead", {}, html("tr", {}, ...titles.map((title) => html("th", {}, title)))), html("tbody", {}, ...rows));

/** @param {Child[]} contents */
export const cells = (...contents) => contents.map((content) => html("td", {}, content));

/** @param {number} count */
export const whole = (count) => count.toLocaleString("en");

/** @param {number} count */
const compact = (count) => count.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} bytes */
export function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${(bytes / 1024 ** step).toFixed(step ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

/** @param {number} seconds */
export function span(seconds) {
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${+seconds.toFixed(1)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} hours` : `${Math.floor(seconds / 86400)} days`;
}

/** @param {number} seconds since 1970 */
export const moment = (seconds) => new Date(seconds * 1000).toLocaleString("sv");

/**
 * A line over time. It breaks where there is no value.
 * @param {{time: number, value: number | null}[]} points
 * @param {(value: number) => string} [label]
 */
export function chart(points, label = compact) {
  const [left, right, top, bottom] = [52, 516, 12, 124];
  const end = points.at(-1)?.time ?? Date.now() / 1000;
  const start = Math.min(points[0]?.time ?? end, end - 60);
  const most = Math.max(1, ...points.map(({ value }) => value ?? 0));
  const unit = 10 ** Math.floor(Math.log10(most));
  const ceiling = unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= most) ?? 10);
  const x = (/** @type {number} */ time) => (left + ((right - left) * (time - start)) / (end - start)).toFixed(1);
  const y = (/** @type {number} */ value) => +(bottom - ((bottom - top) * value) / ceiling).toFixed(1);
  const parts = [0, ceiling / 2, ceiling].flatMap((value) => [
    svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, label(value)),
  ]);
  for (const [at, anchor] of ["start", "middle", "end"].entries()) {
    const time = start + ((end - start) * at) / 2;
    parts.push(svg("text", { x: x(time), y: bottom + 18, "text-anchor": anchor }, moment(time).slice(11)));
  }
  /** @type {[string, number][][]} */
  const runs = [[]];
  points.forEach(({ time, value }) => (value === null ? runs.push([]) : runs[runs.length - 1].push([x(time), y(value)])));
  for (const run of runs.filter((run) => run.length > 1)) {
    const curve = `M${run.join("L")}`;
    parts.push(svg("path", { class: "area", d: `${curve}V${bottom}H${run[0][0]}Z` }), svg("path", { class: "curve", d: curve }));
  }
  return svg("svg", { viewBox: "0 0 520 146", role: "img", "aria-label": `now ${label(points.at(-1)?.value ?? 0)}` }, ...parts);
}
