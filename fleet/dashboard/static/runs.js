// The chosen spider's runs, and one of them: its items beside like runs', its checks and its fields.

import { chart } from "./chart.js";
import { div, html, span } from "./dom.js";
import { change, count, counted, dayAndTime, duration, share, size } from "./format.js";
import { argsOf, badge, bar, empty, footnote, heading, isGoing, link, NO_REDIS, note, prose, table, toneOf } from "./parts.js";

// As in cli/check_view.py: a fall of this much is picked out.
const NOTABLE = 0.1;
const FIGURES = {
  Started: (run) => dayAndTime(run.started_at),
  Time: (run) => duration(run.seconds),
  Pages: (run) => count(run.pages),
  Left: (run) => (run.verdict === "running" || run.remaining ? count(run.remaining) : ""),
  Items: (run) => count(run.items),
  Change: (run) => change(run.items_change),
  Failed: (run) => count(run.failed),
};
const CHANGES = Object.fromEntries(["Added", "Changed", "Removed"].map((name) => [name, (run) => (hasChanges(run) ? count(run.changes[name.toLowerCase()]) : "")]));
const hasChanges = (run) => run.changes?.sequence != null;

const verdict = (run) => div("badges",
  badge(run.verdict),
  run.broken && toneOf(run.verdict) !== "red" && badge("broken"),
  run.replay_of && badge("replay"),
  run.repaired_by && toneOf(run.verdict) === "red" && badge("repaired", "green"),
  run.is_empty && badge("no items"),
  run.warnings > 0 && badge(counted(run.warnings, "warning"), "amber"));

export function runs({ spider, runs }, { reason, page, ...choice }) {
  if (!spider) return [];
  if (!runs?.rows.length) return [heading("Runs", spider), empty(runs ? `None yet: \`fleet run ${spider}\` begins one.` : NO_REDIS)];
  const figures = runs.rows.some(hasChanges) ? { ...FIGURES, ...CHANGES } : FIGURES;
  const rows = runs.rows.map((run) => ({
    key: run.id,
    classes: `choice ${run.id === runs.run?.id ? "chosen" : ""}`,
    lead: [
      [link({ ...choice, spider, run: run.id }, run.id === runs.run?.id, span("mono", run.id)), " ", span("args muted scraped", argsOf(run))],
      verdict(run),
    ],
    values: Object.values(figures).map((figure) => (run.started_at ? figure(run) : "")),
  }));
  const { run: pinned, ...unpinned } = choice;
  return [
    heading("Runs", spider, pinned && html("nav", { class: "tabs" }, link({ ...unpinned, spider }, false, "Follow the latest run"))),
    table(["Run", "Outcome"], Object.keys(figures), rows, spider),
    runs.has_more && footnote(`These are ${rows.length} of them. \`fleet runs ${spider}\` lists more.`),
  ];
}

export function run({ runs }) {
  if (!runs?.run) return [];
  const { run, alike } = runs;
  const facts = [
    run.command === "start" && "Begun by `fleet start`",
    run.replay_of && `A replay of run ${run.replay_of}`,
    run.repaired_by && `Repaired by run ${run.repaired_by}`,
    run.hosts.length && `On ${run.hosts.length > 3 ? counted(run.hosts.length, "host") : run.hosts.join(", ")}`,
    run.release && `Release ${run.release}`,
    run.attempts > 1 && `Attempt ${run.attempts}`,
    run.builds_on && `${counted(run.unchanged_pages, "page")} unchanged, ${size(run.saved_bytes)} saved`,
    run.distrusted.length && `Not trusted: ${run.distrusted.length > 3 ? counted(run.distrusted.length, "site") : run.distrusted.join(", ")}`,
    run.repeated && `${counted(run.repeated, "repeated item")} dropped`,
  ];
  const output = run.output && [run.is_written ? "Its items are in " : "Its items have yet to be written to ", span("mono scraped", run.output)];
  const { changes } = run;
  const published = hasChanges(run) && `${count(changes.added)} added, ${count(changes.changed)} changed and ${count(changes.removed)} removed, in `;
  const ofChanges = changes?.output && [published || "Its changes have yet to be written to ", span("mono scraped", changes.output)];
  return [
    heading("Run", run.id, badge(run.rejected ? "rejected" : run.outcome)),
    div("stack",
      div("muted facts",
        argsOf(run) && div("mono scraped", argsOf(run)),
        div("", prose(facts.filter(Boolean).join(" · "))),
        output && div("", output),
        ofChanges && div("", ofChanges)),
      run.reason && note("red", prose(run.reason)),
      run.rejected && !run.repaired_by && note("grey", prose(`It missed its expectations. If it is right after all, run \`fleet runs --accept ${run.id}\`.`)),
      run.detail && !run.reason?.includes(run.detail) && note(run.outcome === "failed" ? "red" : "amber", prose(run.detail)),
      run.warnings.map((warning) => note("amber", prose(warning))),
      div("charts", div("stack", itemsPerRun(run, alike), checks(run)), coverage(run))),
  ];
}

const card = (title, aside, ...body) => div("card titled", div("between", html("h3", {}, title), aside), body);

function itemsPerRun(run, alike) {
  const title = "Items per run";
  if (alike.length < 2) return card(title, null, div("muted", "The chart begins once two runs with these arguments have ended."));
  return chart({
    group: "runs",
    title,
    points: alike.map((each) => ({ ...each, time: each.started_at })),
    lines: [{ tone: "green", value: (each) => each.items, dot: (each) => (each.verdict === "done" ? "green" : toneOf(each.verdict)) }],
    caption: (each) => `${each.id}, ${dayAndTime(each.time)}, ${each.verdict}`,
    isChosen: (each) => each.id === run.id,
    wholeNumbers: true,
  });
}

// How a check's figures are written, and whether it expects at least or at most so much.
function scaleOf(name) {
  if (name.startsWith("stats.")) return [(value) => value.toLocaleString("en"), name.endsWith(".max") ? "most" : "least"];
  if (name === "items_within") return [duration, "most"];
  return [name === "min_items" ? count : share, name.startsWith("max_") ? "most" : "least"];
}

function checks(run) {
  if (!run.checks.length) {
    const why = isGoing(run) ? "A run is judged when it ends." : "It was not judged. That takes a run that ends well.";
    return card("Checks", null, div("muted", prose(why)));
  }
  const check = ({ name, passed, expected, got, urls }) => {
    const [figure, side] = scaleOf(name);
    const bound = `expected at ${side} ${figure(expected)}`;
    return html("li", {},
      div("between",
        div("", html("b", { class: "scraped" }, name), " ", span("muted", `${got == null ? "nothing to compare" : figure(got)}, ${bound}`)),
        passed == null ? badge("not judged") : passed ? badge("passed", "green") : badge("missed", "red")),
      urls.map((url) => div("muted", "Lacks it: ", span("mono scraped", url))));
  };
  return card("Checks", null, html("ol", { class: "checks" }, run.checks.toSorted((a, b) => (a.passed ?? 2) - (b.passed ?? 2)).map(check)));
}

function coverage(run) {
  const [now, before] = [run.fields, run.previous_fields].map((shares) => new Map(Object.entries(shares)));
  const title = isGoing(run) ? "Field coverage so far" : "Field coverage";
  if (!now.size) return card(title, null, div("muted", "No item has been counted."));
  const fields = [...new Set([...now.keys(), ...before.keys()])].sort().map((name) => {
    const filled = now.get(name) ?? 0, earlier = before.get(name) ?? 0;
    const isMissed = run.checks.some((check) => check.name === `filled.${name}` && check.passed === false);
    return { name, filled, earlier, isNotable: isMissed || earlier - filled >= NOTABLE };
  });
  const row = ({ name, filled, earlier, isNotable }) => html("li", { class: isNotable ? "red" : "blue" },
    span("mono scraped", name),
    bar(filled, isNotable ? "red" : "blue"),
    html(isNotable ? "b" : "span", { class: "figure" }, share(filled)),
    before.size && span("muted figure", `was ${share(earlier)}`));
  return card(title, before.size && span("muted", `Compared with run ${run.previous}`),
    html("ol", { class: "coverage", tabindex: 0, "aria-label": title }, fields.toSorted((a, b) => b.isNotable - a.isNotable).map(row)));
}
