// The chosen spider's four charts.

import { div, html, span } from "./dom.js";
import { clock, count, duration, rate } from "./format.js";
import { empty, heading, link, NO_REDIS } from "./parts.js";
import { plot } from "./plot.js";

const SPANS = { auto: "Auto", "15m": "15 min", "1h": "1 h", "6h": "6 h", "24h": "24 h" };
const CHARTS = [
  { title: "Pages per second", lines: [{ field: "pages", tone: "blue" }] },
  { title: "Items per second", lines: [{ field: "items", tone: "green" }] },
  { title: "Queue depth", lines: [{ field: "queue", tone: "violet" }], wholeNumbers: true },
  {
    title: "Errors per minute",
    perMinute: true,
    lines: [
      { field: "failed", tone: "red", name: "failed" },
      { field: "errors", tone: "amber", name: "logged" },
    ],
  },
];

// `pointer` is the index of the point that the reader is pointing at, if any.
export function charts({ spider, activity }, choice, width, pointer) {
  if (!spider) return [];
  const chosen = Object.hasOwn(SPANS, choice.span) ? choice.span : "auto";
  const spans = html("nav", { class: "spans", "aria-label": "Time span" },
    Object.entries(SPANS).map(([key, text]) => link({ ...choice, span: key }, key === chosen, text)));
  const top = heading("Activity", spider, spans);
  if (!activity) return [top, empty(NO_REDIS)];
  const { points, step } = activity.chart;
  if (points.length < 2) return [top, empty("No worker of this spider ran in this time.")];
  const marked = pointer < points.length ? pointer : undefined;
  return [top, div("charts", CHARTS.map((chart) => figure(chart, points, step, width, marked)))];
}

function figure({ title, lines, perMinute, wholeNumbers }, points, step, width, marked) {
  const times = points.map((point) => point.time);
  const drawn = lines.map((line) => {
    const values = points.map((point) => point[line.field]);
    return { ...line, values: perMinute ? overLastMinute(values, step) : values };
  });
  const readings = drawn.map(({ tone, name, values }) =>
    span(`reading ${tone}`,
      html("b", {}, (wholeNumbers ? count : rate)(values.at(marked ?? -1))),
      name && span("key", name)));
  const covered = perMinute ? Math.max(step, 60) : step;
  const when = marked == null ? `last ${duration(covered)}` : clock(times[marked], step < 60);
  return html("figure", { class: "card" },
    html("figcaption", {}, div("", html("h3", {}, title), span("muted", when)), div("readings", readings)),
    plot({ label: title, times, lines: drawn, width, marked, wholeNumbers }));
}

// Errors are rare, and over a few seconds each one would be a spike.
function overLastMinute(rates, step) {
  const reach = Math.ceil(60 / step);
  return rates.map((_, i) => {
    const recent = rates.slice(Math.max(0, i + 1 - reach), i + 1);
    return (60 * recent.reduce((sum, value) => sum + value)) / recent.length;
  });
}
