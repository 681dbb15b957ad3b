// Asks the server for the latest snapshot while the tab is visible, and says when that is old.

import { charts } from "./charts.js";
import { html, show } from "./dom.js";
import { duration } from "./format.js";
import * as panels from "./panels.js";
import { empty } from "./parts.js";
import { indexAt } from "./plot.js";

const TIMEOUT_MS = 10_000;
const RETRY_MS = 2000;

let view; // The last answer that had a status.
let takenAt; // When that was taken, by this device's clock, which may differ from the server's.
let trouble; // Why the last request brought nothing new.
let pointer;
let timer;
let latestRequest = 0;

const chartsPanel = document.getElementById("charts");
const choice = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

async function poll() {
  clearTimeout(timer);
  if (document.hidden) return;
  const request = ++latestRequest;
  const answer = await ask();
  if (request !== latestRequest) return;
  timer = setTimeout(poll, answer.status ? answer.interval * 1000 : RETRY_MS);
  trouble = answer.problem;
  if (answer.status) {
    view = answer;
    takenAt = Date.now() - answer.age * 1000;
    draw();
  } else if (!view) {
    show("spiders", !trouble && empty("Waiting for the hosts and Redis…"));
  }
  drawFreshness();
}

async function ask() {
  // Not a relative address: fetch refuses one on a page that was opened with a password in its own.
  const address = new URL(`api/page?${new URLSearchParams(choice())}`, location.origin + location.pathname);
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.ok) return await response.json();
    return { problem: `The dashboard's server answered with status ${response.status}.` };
  } catch {
    return { problem: "The dashboard's server does not answer." };
  }
}

function draw() {
  for (const name of ["project", "problems", "spiders", "hosts", "workers", "failures", "items"]) {
    show(name, panels[name](view, choice()));
  }
  drawCharts();
}

function drawCharts() {
  if (!view) return;
  const width = () => chartsPanel.querySelector("figcaption")?.clientWidth ?? 300;
  const assumed = width();
  show("charts", charts(view, choice(), assumed, pointer));
  if (width() !== assumed) show("charts", charts(view, choice(), width(), pointer));
}

function drawFreshness() {
  const age = (Date.now() - takenAt) / 1000;
  const isStale = Boolean(trouble) || age > view?.stale_after;
  const lead = view ? `Stale: this data is ${duration(age)} old. ` : "No data. ";
  show("stale", isStale && [html("b", {}, lead), trouble ?? "Waiting for a newer look at the fleet."]);
  document.getElementById("stale").hidden = !isStale;
  document.body.classList.toggle("is-stale", isStale);
  if (view) {
    show("health", panels.health(view, isStale));
    document.title = `${isStale ? "(stale) " : ""}${view.status.project} · fleet`;
  }
}

function point(event) {
  const box = event.target.closest(".plot")?.getBoundingClientRect();
  const index = box && indexAt(event.clientX - box.left, box.width, view.activity.chart.points.length);
  if (index === pointer) return;
  pointer = index;
  drawCharts();
}

for (const type of ["pointermove", "pointerdown", "pointerleave"]) chartsPanel.addEventListener(type, point);
document.addEventListener("visibilitychange", poll);
addEventListener("hashchange", poll);
addEventListener("resize", drawCharts);
setInterval(drawFreshness, 1000);
poll();
