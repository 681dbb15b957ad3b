// Asks the server for the latest snapshot while the tab is visible, and says when that is old.

import { activity } from "./activity.js";
import { chartsFit, watchCharts } from "./chart.js";
import { failures, items, sites } from "./crawl.js";
import { html, keepingFocusInView, revealInList, show } from "./dom.js";
import { duration, ZONE } from "./format.js";
import { night } from "./night.js";
import { health, hosts, problems, project, workers } from "./panels.js";
import { addressOf, empty, prose } from "./parts.js";
import { run, runs } from "./runs.js";
import { spiders } from "./spiders.js";

// By the id of its element. Each is a function of the server's answer and the reader's choice.
const PANELS = { project, night, problems, spiders, runs, run, charts: activity, sites, hosts, workers, failures, items };
const TIMEOUT_MS = 10_000;
const RETRY_MS = 2000;

let view; // The last answer that had a status.
let takenAt; // When that was taken, by this device's clock, which may differ from the server's.
let trouble; // Why the last request brought nothing new.
let picked; // Until the address names a spider, the server picks one. Its first pick stays.
let destination = location.hash.match(/[#&](spider|run)=/) && "spiders"; // The section to scroll to, once drawn.
let revealed; // The spider and run whose rows were last brought into view.
let timer;
let latestRequest = 0;

const choice = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

async function poll({ atOnce } = {}) {
  clearTimeout(timer);
  if (document.hidden) return;
  const request = ++latestRequest;
  const asked = choice();
  const answer = await ask({ ...(picked && !asked.run && { spider: picked }), ...asked, ...(atOnce && { at_once: 1 }) });
  if (request !== latestRequest) return;
  timer = setTimeout(poll, answer.status ? answer.interval * 1000 : RETRY_MS);
  trouble = answer.problem;
  if (answer.status) {
    view = answer;
    if (!asked.spider && !asked.run) picked = view.spider;
    takenAt = Date.now() - answer.age * 1000;
    draw();
  } else if (!view) {
    show("spiders", !trouble && empty("Waiting for the hosts and Redis…"));
  }
  drawFreshness();
  if (answer.status) reveal();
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

function draw(ids = Object.keys(PANELS)) {
  if (!view) return;
  const drawAll = () => ids.forEach((id) => show(id, PANELS[id](view, choice())));
  keepingFocusInView(() => {
    drawAll();
    if (!chartsFit()) drawAll();
  });
  const filter = document.getElementById("name");
  if (filter && filter.value !== (choice().name ?? "")) filter.value = choice().name ?? "";
}

// Only when the choice has changed, so that an update leaves the page where the reader has it.
function reveal() {
  const chosen = JSON.stringify([view.spider, choice().run]);
  if (chosen !== revealed) document.querySelectorAll(".chosen").forEach(revealInList);
  revealed = chosen;
  document.getElementById(destination)?.scrollIntoView();
  destination = null;
}

function follow({ oldURL }) {
  const before = new URLSearchParams(new URL(oldURL).hash.slice(1));
  const hasChosen = ["spider", "run"].some((key) => choice()[key] && choice()[key] !== before.get(key));
  if (hasChosen && destination === null) destination = "spiders"; // As for an address that was pasted.
  draw(["spiders"]);
  poll({ atOnce: true });
}

// Last night's links lead down the page. Any other changes what is beside it.
function noteDestination({ target, ctrlKey, metaKey, shiftKey }) {
  const link = target.closest("main a");
  if (!link || ctrlKey || metaKey || shiftKey) return;
  destination = link.closest("#night") ? (link.matches(".tile") ? "spiders" : "runs") : "";
  if (link.href === location.href) reveal(); // No change of address will follow.
}

// The address keeps the filter, but the browser's history does not keep each letter of it.
function filterByName({ target }) {
  history.replaceState(null, "", location.href.split("#")[0] + addressOf({ ...choice(), name: target.value }));
  draw(["spiders"]);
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
show("zone", `Times are in ${ZONE}`);
document.addEventListener("visibilitychange", () => poll());
document.addEventListener("click", noteDestination);
document.addEventListener("input", filterByName);
addEventListener("hashchange", follow);
addEventListener("resize", () => draw());
setInterval(drawFreshness, 1000);
poll();
