// How last night's runs ended: the counts, then the broken runs by reason, then those with no items.

import { div, html, span, svg } from "./dom.js";
import { count, counted, dayAndTime, withLocalTimes } from "./format.js";
import { ago, argsOf, badge, empty, folded, heading, link, NO_REDIS, prose } from "./parts.js";

const TONES = { broken: "red", going: "green", done: "blue", stopped: "amber" };
const UNFOLDED_REASONS = 5, UNFOLDED_RUNS = 8;

export function night({ night, is_night_unknown, status }, choice) {
  if (!night) return is_night_unknown && [heading("Last night"), empty(NO_REDIS)];
  const { counts, broken, empty: withoutItems, began_at, ended_at } = night;
  const period = [began_at && dayAndTime(began_at), ended_at ? `ended ${ago(ended_at, status.time)}` : "still going"];
  const group = (tone, reason, runs) => html("li", { "data-key": reason },
    div("cause", badge(counted(runs.length, "run"), tone), span("scraped", prose(reason))),
    div("chips", folded(runs.map((run) => chip(run, status.time)), UNFOLDED_RUNS, "run")));
  const list = (groups) => html("ul", { class: "groups" }, groups);
  const reasons = broken.map((runs) => group("red", ...sharedReason(runs)));
  return [
    heading("Last night", period.filter(Boolean).join(", ")),
    div("card",
      div("tiles",
        Object.entries(TONES).map(([state, tone]) => (state !== "stopped" || counts[state]) && tile(choice, state, tone, counts[state])),
        tile(choice, "no items", "amber", counts.empty)),
      shares(counts),
      html("div", { id: "broken" }, folded(reasons, UNFOLDED_REASONS, "reason", list)),
      withoutItems.length && html("div", { id: "empty" }, list(group("amber", "Done, but with no items.", withoutItems))),
      broken.length && div("muted next", prose("After the fix, `fleet run --broken` runs the broken ones again."))),
  ];
}

// The words that the runs' reasons have in common, and the runs, each with its `own` words.
function sharedReason(runs) {
  const words = runs.map((run) => run.reason.split(" "));
  const shared = words[0].map((word, i) => (words.every((each) => each[i] === word) ? word : "…"));
  const own = words.map((each) => each.filter((word, i) => word !== shared[i]).join(" "));
  return [shared.join(" ").replace(/…( …)+/g, "…"), runs.map((run, i) => ({ ...run, own: own[i] }))];
}

const tile = ({ name, ...choice }, state, tone, number) =>
  link({ ...choice, state }, false, [html("b", {}, count(number)), " ", state], { class: `tile ${number ? tone : "grey"}` });

function shares(counts) {
  const total = Object.keys(TONES).reduce((sum, state) => sum + counts[state], 0);
  let before = 0;
  return div("shares", svg("svg", { class: "gauge", "aria-hidden": "true" }, Object.entries(TONES).map(([state, tone]) => {
    const share = (100 * counts[state]) / (total || 1);
    return svg("rect", { class: tone, x: `${(before += share) - share}%`, width: `${share}%`, height: "100%" });
  })));
}

const chip = (run, now) =>
  link({ spider: run.spider, run: run.id }, false, [
    html("b", {}, run.spider),
    argsOf(run) && [" ", span("muted scraped", argsOf(run))],
    run.own && span("own scraped", ` ${withLocalTimes(run.own)}`),
    run.ended_at && span("muted", ` · ${ago(run.ended_at, now)}`),
  ], { class: "chip", "data-key": run.id, title: run.reason });
