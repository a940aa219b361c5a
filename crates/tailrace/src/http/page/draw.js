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
 * What tells a node from its siblings, whatever its contents are now.
 * @param {Node} node
 */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? (node.getAttribute("data-key") ?? "") : ""}`;

/**
 * Whether someone has selected within this one text, perhaps to copy it. A state is never held back for that.
 * @param {Node} text
 */
function isHeld(text) {
  const selection = getSelection();
  const isWithin = selection?.isCollapsed === false && selection.anchorNode === text && selection.focusNode === text;
  return isWithin && !text.parentElement?.closest(".pill, nav, [role=status]");
}

/**
 * Gives a node the attributes and the contents of another of the same identity.
 * @param {Node} present
 * @param {Node} fresh
 */
function update(present, fresh) {
  if (present instanceof Element && fresh instanceof Element) {
    for (const name of present.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) present.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (present.getAttribute(name) !== value) present.setAttribute(name, value);
    }
    updateChildren(present, [...fresh.childNodes]);
  } else if (present.nodeValue !== fresh.nodeValue && !isHeld(present)) {
    present.nodeValue = fresh.nodeValue;
  }
}

/**
 * @param {Element} parent
 * @param {ChildNode[]} fresh
 */
function updateChildren(parent, fresh) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) spare.set(identity(node), [...(spare.get(identity(node)) ?? []), node]);
  const nodes = fresh.map((node) => {
    const present = spare.get(identity(node))?.shift();
    if (present) update(present, node);
    return present ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // A node that is moved loses the focus, so the others move around the one that has it.
  const fixed = nodes.findIndex((node) => node.contains(document.activeElement));
  if (fixed >= 0) {
    const follows = (/** @type {Node} */ node) => nodes[fixed].compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
    nodes.slice(0, fixed).filter(follows).forEach((node) => node.remove());
  }
  nodes.forEach((node, at) => {
    while (at === fixed && parent.childNodes[at] !== node) parent.childNodes[at].remove();
    if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
  });
}

/**
 * Changes only what differs, so that the focus, a selection and a click that has begun all stay.
 * @param {string} id
 * @param {Child[]} children
 */
export const show = (id, ...children) => updateChildren(byId(id), [...html("div", {}, ...children).childNodes]);

/**
 * Sets what is between backticks as code.
 * @param {string} text
 */
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? html("code", {}, part) : part));

/** @type {Record<string, string>} */
const TONES = { streaming: "good", snapshot: "busy", reading: "busy", repairing: "busy", differs: "warn", starting: "busy", waiting: "dim", paused: "warn", standby: "dim", stale: "dim" };

/** @param {string} state */
export const tone = (state) => TONES[state] ?? "bad";

/** @param {string} state */
export const pill = (state) => html("span", { class: `pill ${tone(state)}` }, state.replace("-", " "));

/**
 * A click on it asks for the command of that name, about a table or else the whole pipeline.
 * @param {string} label
 * @param {string} command
 * @param {string | false} [table]
 */
export const button = (label, command, table = false) => html("button", { type: "button", "data-command": command, "data-table": table }, label);

/** @param {Record<string, string>} choice */
export const link = (choice) => `#${new URLSearchParams(choice)}`;

/** @param {import("./api.js").Position} position */
export const place = ({ file, offset }) => `${file}:${offset}`;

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
export const moment = (seconds) => new Date(seconds * 1000).toLocaleString("sv", { timeZoneName: "shortOffset" });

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
    parts.push(svg("text", { x: x(time), y: bottom + 18, "text-anchor": anchor }, moment(time).slice(11, at === 2 ? undefined : 19)));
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
