// The panels about the whole fleet.

import { div, html, span } from "./dom.js";
import { count, counted, duration, percent, rate, shortId, size, UNKNOWN } from "./format.js";
import { badge, bar, empty, footnote, heading, link, NO_REDIS, note, prose, table } from "./parts.js";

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
const SUMMED = ["workers", "start_urls", "queue", "in_flight", "dupefilter", "pages", "items", "failed", "pages_per_second", "items_per_second"];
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

export function spiders({ status, runs_by_spider, spider: chosen }, { run, ...choice }) {
  if (!status.spiders.length) {
    return [heading("Spiders"), empty(status.redis.reachable ? "None yet: run `fleet deploy`." : NO_REDIS)];
  }
  const runsOf = new Map(Object.entries(runs_by_spider));
  const rank = ({ name, workers, state }) => {
    const last = runsOf.get(name)?.last;
    return [workers, state !== "idle", ["rejected", "failed"].includes(last?.verdict), last, true].findIndex(Boolean);
  };
  const shown = status.spiders.map((spider) => withRuns(spider, runsOf.get(spider.name)));
  const rows = shown.toSorted((a, b) => rank(a) - rank(b)).map((spider) => ({
    classes: `spider choice ${spider.state} ${spider.name === chosen ? "chosen" : ""}`,
    lead: [
      link({ ...choice, spider: spider.name }, spider.name === chosen, spider.name),
      badge(spider.state),
      lastRun(runsOf.get(spider.name)?.last, status.time),
    ],
    values: Object.values(SPIDER_FIGURES).map((figure) => figure(spider)),
  }));
  // A run has keys of its own.
  const hasOnlyRuns = ({ name, state }) => state === "idle" && runsOf.get(name)?.last;
  const guessed = shown.filter((spider) => spider.keys_guessed && !hasOnlyRuns(spider)).map((spider) => spider.name);
  const names = guessed.length > 3 ? counted(guessed.length, "spider") : guessed.join(", ");
  return [
    heading("Spiders"),
    table(["Spider", "State", "Last run"], Object.keys(SPIDER_FIGURES), rows),
    names && footnote(`Default key names assumed for ${names}.`),
  ];
}

// While a spider has runs going and its own crawl has no workers, its row is the sum of those runs.
function withRuns(spider, runs) {
  const crawls = Object.values(runs?.running ?? {}).map((crawl) => ({ ...crawl, items: crawl.items_total }));
  if (spider.workers || !(crawls.length || (runs?.queued && spider.state === "idle"))) return spider;
  const sum = (name) => (crawls.some((crawl) => crawl[name] == null) ? null : crawls.reduce((total, crawl) => total + crawl[name], 0));
  return { name: spider.name, state: crawls.length ? "running" : "queued", ...Object.fromEntries(SUMMED.map((name) => [name, sum(name)])) };
}

const lastRun = (run, now) => run && [
  run.verdict === "done" && run.warnings ? badge(counted(run.warnings, "warning"), "amber") : badge(run.verdict),
  run.started_at && span("muted", ` ${duration(now - run.started_at - run.seconds)} ago`),
];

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

export function workers({ status, runs_by_spider }) {
  const ofRuns = Object.values(runs_by_spider).flatMap(({ running }) => Object.entries(running).map(([run, crawl]) => ({ ...crawl, run })));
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
