// Asks the server for the latest snapshot while the tab is visible, and says when that is old.

import { activity } from "./activity.js";
import { chartsFit, watchCharts } from "./chart.js";
import { failures, items, sites } from "./crawl.js";
import { html, show } from "./dom.js";
import { duration } from "./format.js";
import { health, hosts, problems, project, spiders, workers } from "./panels.js";
import { empty, prose } from "./parts.js";
import { run, runs } from "./runs.js";

// By the id of its element. Each is a function of the server's answer and the reader's choice.
const PANELS = { project, problems, spiders, runs, run, charts: activity, sites, hosts, workers, failures, items };
const TIMEOUT_MS = 10_000;
const RETRY_MS = 2000;

let view; // The last answer that had a status.
let chosen; // The choice that it answers.
let takenAt; // When that was taken, by this device's clock, which may differ from the server's.
let trouble; // Why the last request brought nothing new.
let timer;
let latestRequest = 0;

const choice = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

async function poll() {
  clearTimeout(timer);
  if (document.hidden) return;
  const request = ++latestRequest;
  const asked = choice();
  const answer = await ask(asked);
  if (request !== latestRequest) return;
  timer = setTimeout(poll, answer.status ? answer.interval * 1000 : RETRY_MS);
  trouble = answer.problem;
  if (answer.status) {
    view = answer;
    chosen = asked;
    takenAt = Date.now() - answer.age * 1000;
    draw();
    keepSpider();
  } else if (!view) {
    show("spiders", !trouble && empty("Waiting for the hosts and Redis…"));
  }
  drawFreshness();
}

async function ask(asked) {
  // Not a relative address: fetch refuses one on a page that was opened with a password in its own.
  const address = new URL(`api/page?${new URLSearchParams(asked)}`, location.origin + location.pathname);
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.ok) return await response.json();
    return { problem: `The dashboard's server answered with status ${response.status}.` };
  } catch {
    return { problem: "The dashboard's server does not answer." };
  }
}

// Until the address names a spider, the server picks the busiest, and that changes.
function keepSpider() {
  if (view.spider && !choice().spider) location.replace(`#${new URLSearchParams({ ...choice(), spider: view.spider })}`);
}

function draw(ids = Object.keys(PANELS)) {
  if (!view) return;
  const drawAll = () => ids.forEach((id) => show(id, PANELS[id](view, chosen)));
  drawAll();
  if (!chartsFit()) drawAll();
}

function drawFreshness() {
  const age = (Date.now() - takenAt) / 1000;
  const isStale = Boolean(trouble) || age > view?.stale_after;
  const lead = view ? `Stale: this data is ${duration(age)} old. ` : "No data. ";
  show("stale", isStale && [html("b", {}, lead), prose(trouble ?? "Waiting for a newer look at the fleet.")]);
  document.getElementById("stale").hidden = !isStale;
  document.body.classList.toggle("is-stale", isStale);
  if (view) {
    show("health", health(view, isStale));
    document.title = `${isStale ? "(stale) " : ""}${view.status.project} · fleet`;
  }
}

watchCharts((chart) => draw([chart.closest("section").id]));
document.addEventListener("visibilitychange", poll);
addEventListener("hashchange", poll);
addEventListener("resize", () => draw());
setInterval(drawFreshness, 1000);
poll();
