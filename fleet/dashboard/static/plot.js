// One time chart as SVG, drawn at its real width so that its labels keep their size.

import { svg } from "./dom.js";
import { clock, compact } from "./format.js";

const HEIGHT = 140, TOP = 8, BOTTOM = 22, LEFT = 40, RIGHT = 6;
const TICK_ROOM = 72;
const TIME_STEPS = [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];

// How far along the time axis a place across a plot is, from 0 to 1.
export const shareAt = (offset, width) => (offset - LEFT) / (width - LEFT - RIGHT);

// Each line has a `tone` and one value for each of `times`. A null value is a gap.
export function plot({ times, lines, width, marked, wholeNumbers }) {
  const levels = valueTicks(Math.max(...lines.flatMap((line) => line.values)), wholeNumbers);
  const first = times[0], last = times.at(-1), floor = HEIGHT - BOTTOM;
  const x = (time) => round(LEFT + ((time - first) / (last - first)) * (width - LEFT - RIGHT));
  const y = (value) => round(floor - (value / levels.at(-1)) * (floor - TOP));
  const { ticks, step } = timeTicks(first, last, width - LEFT - RIGHT);

  const drawn = ({ tone, values }) => {
    const runs = unbroken(values.map((value, i) => (value == null ? null : [x(times[i]), y(value)])));
    const dot = values[marked ?? values.length - 1];
    return svg("g", { class: tone },
      svg("path", { class: "area", d: runs.map((r) => `M${r.join("L")}V${floor}H${r[0][0]}Z`).join("") }),
      svg("path", { class: "line", d: runs.map((r) => `M${r.join("L")}h0`).join("") }),
      dot != null && svg("circle", { cx: x(times[marked] ?? last), cy: y(dot), r: 3.5 }));
  };

  return svg("svg", { class: "plot", viewBox: `0 0 ${width} ${HEIGHT}`, "aria-hidden": "true" },
    svg("g", { class: "axis" }, levels.map((level) => [
      svg("line", { x1: LEFT, x2: width - RIGHT, y1: y(level), y2: y(level) }),
      svg("text", { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" }, compact(level)),
    ])),
    svg("g", { class: "axis" }, ticks.filter((tick) => x(tick) < width - 26).map((tick) => [
      svg("line", { x1: x(tick), x2: x(tick), y1: floor, y2: floor + 4 }),
      svg("text", { x: x(tick), y: HEIGHT - 4, "text-anchor": "middle" }, clock(tick, step < 60)),
    ])),
    lines.toReversed().map(drawn),
    marked != null &&
      svg("line", { class: "cursor", x1: x(times[marked]), x2: x(times[marked]), y1: TOP, y2: floor }));
}

const round = (value) => Math.round(value * 10) / 10;

function unbroken(places) {
  const runs = [[]];
  for (const place of places) {
    if (place) runs.at(-1).push(place);
    else runs.push([]);
  }
  return runs.filter((run) => run.length);
}

function valueTicks(highest, wholeNumbers) {
  const least = Math.max((highest || 1) / 4, wholeNumbers ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((n) => n * power).find((candidate) => candidate >= least);
  return Array.from({ length: Math.ceil((highest || 1) / step) + 1 }, (_, n) => n * step);
}

// On round times of the reader's own clock.
function timeTicks(first, last, room) {
  const step = TIME_STEPS.find((s) => (s / (last - first)) * room >= TICK_ROOM) ?? TIME_STEPS.at(-1);
  const shift = new Date(last * 1000).getTimezoneOffset() * 60;
  const ticks = [];
  for (let t = Math.ceil((first - shift) / step) * step + shift; t <= last; t += step) ticks.push(t);
  return { ticks, step };
}
