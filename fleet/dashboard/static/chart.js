// A chart with its title and readings, and a cursor that a mouse, a finger or the keys can move.

import { div, html, span } from "./dom.js";
import { count, rate } from "./format.js";
import { plot, shareAt } from "./plot.js";

const STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity };

const drawn = new Map(); // Each chart's group, times, width and resting point, by the id of its element.
const cursors = new Map(); // By group. A time, so that it stays on its point as new ones come.

// There are two or more `points`, each with a `time`, the oldest first. Each of `lines` has a `tone`,
// a `value(point)`, and perhaps a `name` and a tone for each point's `dot(point)`. `caption(point)` says
// what a reading is of. Without a cursor, it is of the point that `isChosen`, or else the newest. The
// charts of a `group` share a cursor, and must be in one section.
export function chart({ group, title, points, lines, caption, wholeNumbers, isChosen = () => false }) {
  const id = `${group}-${title.replaceAll(" ", "-")}`;
  const times = points.map((point) => point.time);
  const width = document.getElementById(id)?.clientWidth ?? 300;
  const resting = points.some(isChosen) ? points.findIndex(isChosen) : points.length - 1;
  drawn.set(id, { group, times, width, resting });

  const marked = cursors.has(group) ? nearest(times, cursors.get(group)) : undefined;
  const index = marked ?? resting, point = points[index];
  const readings = lines.map(({ tone, name, value, dot }) => ({ tone: dot?.(point) ?? tone, name, text: (wholeNumbers ? count : rate)(value(point)) }));
  const slider = {
    id, class: "chart", tabindex: 0, role: "slider", "aria-label": title,
    "aria-valuemin": 0, "aria-valuemax": points.length - 1, "aria-valuenow": index,
    "aria-valuetext": [...readings.map(({ name, text }) => (name ? `${text} ${name}` : text)), caption(point)].join(", "),
  };
  const plotted = lines.map(({ tone, value, dot }) =>
    ({ tone, values: points.map((each) => value(each) ?? null), dots: dot && points.map(dot) }));
  return html("figure", { class: "card" },
    html("figcaption", {},
      div("", html("h3", {}, title), span("muted", caption(point))),
      div("readings", readings.map(({ tone, name, text }) =>
        span(`reading ${tone}`, html("b", {}, text), name && span("key", name))))),
    html("div", slider, plot({ times, lines: plotted, width, index, hasCursor: marked != null, wholeNumbers })));
}

// A chart's width is known only once it is on the page.
export const chartsFit = () =>
  [...document.querySelectorAll(".chart")].every((element) => element.clientWidth === drawn.get(element.id).width);

// Calls `redraw` with the chart whose cursor has moved.
export function watchCharts(redraw) {
  const on = (type, timeFor) => document.addEventListener(type, (event) => {
    const element = event.target;
    if (!drawn.has(element.id)) return;
    const { group, times } = drawn.get(element.id), before = cursors.get(group);
    const time = timeFor(event, times, before);
    if (time === before) return;
    if (time === undefined) cursors.delete(group);
    else cursors.set(group, time);
    redraw(element);
  });
  on("pointerdown", pointedAt);
  on("pointermove", pointedAt);
  on("keydown", steppedTo);
  // A finger hides the chart that it is on, so the cursor stays when it lifts.
  on("pointerout", (event, _, time) => (event.pointerType === "mouse" ? undefined : time));
  on("pointercancel", () => undefined);
  on("focusout", (event, times, time) => (drawn.has(event.relatedTarget?.id) ? time : undefined));
}

function pointedAt({ target, clientX }, times) {
  const box = target.getBoundingClientRect();
  return times[nearest(times, times[0] + shareAt(clientX - box.left, box.width) * (times.at(-1) - times[0]))];
}

function steppedTo(event, times, time) {
  if (event.key === "Escape") return undefined;
  if (!Object.hasOwn(STEPS, event.key) || event.altKey || event.metaKey) return time;
  event.preventDefault();
  const index = nearest(times, time ?? times[drawn.get(event.target.id).resting]) + STEPS[event.key];
  return times[Math.min(times.length - 1, Math.max(0, index))];
}

function nearest(times, time) {
  const distances = times.map((each) => Math.abs(each - time));
  return distances.indexOf(Math.min(...distances));
}
