// The panels about the whole fleet.

import { div, html, span } from "./dom.js";
import { count, counted, duration, percent, rate, shortId, size, UNKNOWN } from "./format.js";
import { badge, bar, empty, folded, heading, note, prose, table } from "./parts.js";

const UNFOLDED_WARNINGS = 3;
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

export function problems({ status, warnings }) {
  const warning = ({ spider, run, text }) => note("amber", html("b", {}, run ? `${spider}, run ${run}: ` : `${spider}: `), prose(text));
  return [status.redis.error && note("red", prose(status.redis.error)), folded(warnings.map(warning), UNFOLDED_WARNINGS, "warning")];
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

export function workers({ status, workers }) {
  const rows = workers.map(({ spider, run, worker: { job, host, state, heartbeat } }) => ({
    lead: [
      [html("b", {}, spider), ` on ${host ?? heartbeat?.hostname ?? UNKNOWN} `, span("muted mono", run ? `run ${run}` : shortId(job))],
      badge(state),
    ],
    values: Object.values(WORKER_FIGURES).map((figure) => figure(heartbeat ?? {}, status.time)),
  }));
  const body = rows.length ? table(["Worker", "State"], Object.keys(WORKER_FIGURES), rows) : empty("None is running.");
  return [heading("Workers"), body];
}
