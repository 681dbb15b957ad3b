// One time chart as SVG, drawn at its real width so that its labels keep their size.

import { svg } from "./dom.js";
import { clock, compact, day } from "./format.js";

const HEIGHT = 140, TOP = 8, BOTTOM = 22, LEFT = 40, RIGHT = 6;
const TICK_ROOM = 72;
const DAY = 86400;
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];

// How far along the time axis a place across a plot is, from 0 to 1.
export const shareAt = (offset, width) => (offset - LEFT) / (width - LEFT - RIGHT);

// Each line has a `tone` and one value for each of `times`, and perhaps as many tones of `dots`. A null
// value is a gap. The point at `index` is the one being read.
export function plot({ times, lines, width, index, hasCursor, wholeNumbers }) {
  const levels = valueTicks(Math.max(...lines.flatMap((line) => line.values)), wholeNumbers);
  const first = times[0], last = times.at(-1), floor = HEIGHT - BOTTOM;
  const x = (time) => round(LEFT + ((time - first) / (last - first || 1)) * (width - LEFT - RIGHT));
  const y = (value) => round(floor - (value / levels.at(-1)) * (floor - TOP));
  const { ticks, label } = timeTicks(first, last, width - LEFT - RIGHT);

  const drawn = ({ tone, values, dots }) => {
    const runs = unbroken(values.map((value, i) => (value == null ? null : [x(times[i]), y(value)])));
    const dot = (i, r) => values[i] != null && svg("circle", { class: dots?.[i], cx: x(times[i]), cy: y(values[i]), r });
    return svg("g", { class: tone },
      svg("path", { class: "area", d: runs.map((r) => `M${r.join("L")}V${floor}H${r[0][0]}Z`).join("") }),
      svg("path", { class: "line", d: runs.map((r) => `M${r.join("L")}h0`).join("") }),
      dots?.map((_, i) => dot(i, 3)),
      dot(index, dots ? 5.5 : 3.5));
  };

  return svg("svg", { class: "plot", viewBox: `0 0 ${width} ${HEIGHT}`, "aria-hidden": "true" },
    svg("g", { class: "axis" }, levels.map((level) => [
      svg("line", { x1: LEFT, x2: width - RIGHT, y1: y(level), y2: y(level) }),
      svg("text", { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" }, compact(level)),
    ])),
    svg("g", { class: "axis" }, ticks.filter((tick) => x(tick) < width - 26).map((tick) => [
      svg("line", { x1: x(tick), x2: x(tick), y1: floor, y2: floor + 4 }),
      svg("text", { x: x(tick), y: HEIGHT - 4, "text-anchor": "middle" }, label(tick)),
    ])),
    lines.toReversed().map(drawn),
    hasCursor &&
      svg("line", { class: "cursor", x1: x(times[index]), x2: x(times[index]), y1: TOP, y2: floor }));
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

// On round times of the reader's own clock, or for a longer span on its midnights.
function timeTicks(first, last, room) {
  const least = ((last - first) * TICK_ROOM) / Math.max(room, TICK_ROOM), step = TIME_STEPS.find((s) => s >= least);
  if (!step) return { ticks: midnights(first, last, Math.ceil(least / DAY)), label: day };
  const shift = new Date(last * 1000).getTimezoneOffset() * 60;
  const ticks = [];
  for (let t = Math.ceil((first - shift) / step) * step + shift; t <= last; t += step) ticks.push(t);
  return { ticks, label: (tick) => (step >= 3600 && clock(tick) === "00:00" ? day(tick) : clock(tick, step < 60)) };
}

// By the calendar, as a day is not always 24 hours long.
function midnights(first, last, days) {
  const date = new Date(first * 1000), ticks = [];
  for (date.setHours(24, 0, 0, 0); date / 1000 <= last; date.setDate(date.getDate() + days)) ticks.push(date / 1000);
  return ticks;
}
