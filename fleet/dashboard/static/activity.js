// The chosen crawl's four charts.

import { chart } from "./chart.js";
import { div } from "./dom.js";
import { clock } from "./format.js";
import { crawlName, empty, heading, isGoing, NO_REDIS, tabs } from "./parts.js";

const SPANS = { auto: "Auto", "15m": "15 min", "1h": "1 h", "6h": "6 h", "24h": "24 h" };

export function activity(view, choice) {
  const { spider, activity, of_run, runs } = view;
  if (view.is_gone) {
    return [heading("Activity", crawlName(view)), empty("This run's charts, sites, failures and items are gone. It was begun by `fleet start`, and only its counts outlive its crawl.")];
  }
  if (!view.has_crawl) return [];
  const hasEnded = of_run && !isGoing(runs?.run ?? {});
  const top = heading("Activity", crawlName(view), !hasEnded && tabs("Time span", { ...choice, spider }, "span", SPANS));
  if (!activity) return [top, empty(NO_REDIS)];
  const { points } = activity.chart;
  if (points.length < 2) return [top, empty(hasEnded ? "None is recorded. A run's activity is kept for 24 hours." : `No worker of this ${of_run ? "run" : "spider"} ran in this time.`)];

  const shared = { group: "activity", points, caption: (p) => `Average, ${period(p.time, p.until)}` };
  return [top, div("charts",
    chart({ ...shared, title: "Pages per second", lines: [{ tone: "blue", value: (p) => p.pages }] }),
    chart({ ...shared, title: "Items per second", lines: [{ tone: "green", value: (p) => p.items }] }),
    chart({
      ...shared,
      title: "Peak queue depth",
      lines: [{ tone: "violet", value: (p) => p.queue }],
      wholeNumbers: true,
      caption: (p) => `Highest, ${period(p.time, p.until)}`,
    }),
    chart({
      ...shared,
      title: "Errors per minute",
      lines: [
        { name: "failed", tone: "red", value: (p) => p.per_minute?.failed },
        { name: "logged", tone: "amber", value: (p) => p.per_minute?.logged },
      ],
      caption: (p) => (p.per_minute ? period(p.per_minute.since, p.until) : "Less than a minute is kept"),
    }))];
}

function period(from, to) {
  const withSeconds = from % 60 || to % 60;
  return `${clock(from, withSeconds)}–${clock(to, withSeconds)}`;
}
