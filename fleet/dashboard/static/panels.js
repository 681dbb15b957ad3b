// The panels about the whole fleet.

import { div, html, span } from "./dom.js";
import { count, counted, duration, percent, rate, shortId, size, UNKNOWN } from "./format.js";
import { badge, bar, empty, heading, link, NO_REDIS, note, prose, table, toneOf } from "./parts.js";

const SPIDER_FIGURES = {
  Workers: (s) => count(s.workers),
  "Start URLs": (s) => count(s.start_urls),
  Queue: (s) => count(s.queue),
  "In flight": (s) => count(s.in_flight),
  Dupefilter: (s) => (s.dupefilter && s.dupefilter_shape?.kind === "bloom" ? "~" : "") + count(s.dupefilter),
  Pages: (s) => count(s.pages),
  Items: (s) => count(s.items),
  Failed: (s) => count(s.failed),
  "Pages/s": (s) => rate(s.pages_per_second),
  "Items/s": (s) => rate(s.items_per_second),
};
const WORKER_FIGURES = {
  Pages: (beat) => count(beat.pages),
  Items: (beat) => count(beat.items),
  Errors: (beat) => count(beat.errors),
  "In flight": (beat) => count(beat.in_flight),
  "Pages/s": (beat) => rate(beat.pages_per_second),
  CPU: (beat) => percent(beat.cpu_percent),
  Memory: (beat) => size(beat.memory_bytes),
  Uptime: (beat, now) => (beat.started_at ? duration(now - beat.started_at) : UNKNOWN),
};

export const project = ({ status }) => [
  html("h1", {}, status.project),
  status.release && span("muted mono", status.release),
];

export function health({ status: { hosts, redis } }, isStale) {
  if (isStale) return badge("Stale", "red");
  const up = hosts.filter((host) => host.reachable).length;
  return [
    badge(`${up}/${hosts.length} hosts up`, up === hosts.length ? "green" : "red"),
    redis.reachable ? badge("Redis up", "green") : badge("Redis down", "red"),
    badge("Live", "blue"),
  ];
}

export const problems = ({ status, spider }, choice) => [
  status.redis.error && note("red", prose(status.redis.error)),
  !spider && choice.spider && status.redis.reachable &&
    note("amber", "This project has no spider named ", html("b", {}, choice.spider), ". Choose another below."),
  status.spiders.map((spider) =>
    spider.warnings.map((warning) => note("amber", html("b", {}, `${spider.name}: `), prose(warning)))),
  status.runs.map((run) =>
    run.warnings.map((warning) => note("amber", html("b", {}, `${run.spider}, run ${run.id}: `), prose(warning)))),
];

export function spiders({ status, last_runs, spider: chosen }, { run, ...choice }) {
  if (!status.spiders.length) {
    return [heading("Spiders"), empty(status.redis.reachable ? "None yet: run `fleet deploy`." : NO_REDIS)];
  }
  const lastOf = new Map(Object.entries(last_runs));
  const rank = ({ spider, shown, last }) =>
    [shown.workers, spider.has_lasting_crawl, [shown.state, last?.verdict].some(wentWrong), shown !== spider || last, true].findIndex(Boolean);
  const all = status.spiders.map((spider) => ({ spider, shown: shownOf(spider), last: lastOf.get(spider.name) }));
  const rows = all.toSorted((a, b) => rank(a) - rank(b)).map(({ spider, shown, last }) => ({
    classes: `spider choice ${shown.state} ${spider.name === chosen ? "chosen" : ""}`,
    lead: [
      link({ ...choice, spider: spider.name }, spider.name === chosen, spider.name),
      badge(shown.state),
      shown === spider ? lastRun(last, status.time) : latestRuns(shown, last, status.time),
    ],
    values: Object.values(SPIDER_FIGURES).map((figure) => figure(shown)),
  }));
  return [
    heading("Spiders"),
    table(["Spider", "State", "Latest runs"], Object.keys(SPIDER_FIGURES), rows),
  ];
}

const wentWrong = (verdict) => verdict === "failed" || verdict === "rejected";

// A spider's row is the sum of its latest runs if it has no lasting crawl, or while only they have workers.
function shownOf(spider) {
  const runs = spider.latest_runs;
  return runs && (!spider.has_lasting_crawl || (runs.state === "running" && !spider.workers)) ? runs : spider;
}

const ago = (time, now) => time && span("muted", ` ${duration(now - time)} ago`);
const warned = (run) => run?.verdict === "done" && run.warnings > 0 && badge(counted(run.warnings, "warning"), "amber");
const lastRun = (run, now) => run && [warned(run) || badge(run.verdict), ago(run.started_at && run.started_at + run.seconds, now)];

// The row's state says all there is to say of a single run's outcome.
function latestRuns({ outcomes, ended_at }, last, now) {
  const isOne = Object.values(outcomes).reduce((sum, number) => sum + number) === 1;
  const tally = Object.entries(outcomes).map(([verdict, number]) => [badge(`${count(number)} ${verdict}`, toneOf(verdict)), " "]);
  return [isOne ? ended_at && warned(last) : tally, ago(ended_at, now)];
}

export function hosts({ status, machines }) {
  const byName = new Map(Object.entries(machines));
  const troubledFirst = status.hosts.toSorted((a, b) => a.reachable - b.reachable);
  return [heading("Hosts"), div("hosts", troubledFirst.map((h) => host(h, byName.get(h.name))))];
}

function host({ name, url, reachable, release, drift, running, pending, error }, machine) {
  const jobs = `${count(running)} running${pending ? `, ${count(pending)} pending` : ""}`;
  return html("article", { class: "card host" },
    div("between",
      div("", html("h3", {}, name), span("muted", url.replace(/^http:\/\//, ""))),
      div("badges", drift && badge("drift"), reachable ? badge("up") : badge("down", "red"))),
    error ? note("red", prose(error)) : div("between muted", span("mono", release ?? "no release"), span("", jobs)),
    machine
      ? div("gauges", gauges(machine))
      : reachable && div("muted unreported", "No worker reports its CPU, memory or disk."));
}

function gauges(machine) {
  const used = (label, total, free) => gauge(label, total && free != null ? 1 - free / total : null, `${size(free)} free`);
  const { load, cpus } = machine;
  return [
    gauge("CPU", cpus && load != null ? load / cpus : null, `load ${rate(load)}, ${counted(cpus, "core")}`),
    used("Memory", machine.memory_total_bytes, machine.memory_free_bytes),
    used("Disk", machine.disk_total_bytes, machine.disk_free_bytes),
  ];
}

function gauge(label, share, text) {
  const tone = share > 0.9 ? "red" : share > 0.75 ? "amber" : "blue";
  return [
    span("muted", label),
    bar(share, tone, percent(share && share * 100)),
    span("figure", share == null ? UNKNOWN : text),
  ];
}

export function workers({ status }) {
  const ofRuns = status.spiders.flatMap(({ name, latest_runs }) =>
    Object.entries(latest_runs?.workers_by_run ?? {}).map(([run, by_worker]) => ({ name, run, by_worker })));
  const rows = [...status.spiders, ...ofRuns].flatMap((spider) =>
    spider.by_worker.map(({ job, host, state, heartbeat }) => ({
      lead: [
        [html("b", {}, spider.name), ` on ${host ?? heartbeat?.hostname ?? UNKNOWN} `, span("muted mono", spider.run ? `run ${spider.run}` : shortId(job))],
        badge(state),
      ],
      values: Object.values(WORKER_FIGURES).map((figure) => figure(heartbeat ?? {}, status.time)),
    })));
  const body = rows.length ? table(["Worker", "State"], Object.keys(WORKER_FIGURES), rows) : empty("None is running.");
  return [heading("Workers"), body];
}
