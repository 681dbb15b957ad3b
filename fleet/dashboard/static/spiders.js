// The spiders, in the server's order, and the filters that narrow them by name and state.

import { div, html, span } from "./dom.js";
import { count, counted, rate } from "./format.js";
import { ago, badge, empty, footnote, heading, link, NO_REDIS, note, table, tabs, toneOf } from "./parts.js";

// More rows than this would make each update slow.
const ROWS = 100;
const GOING = ["running", "queued", "crawling"];
const FIGURES = {
  Workers: (s) => count(s.workers),
  "Start URLs": (s) => count(s.start_urls),
  Queue: (s) => count(s.queue),
  "In flight": (s) => count(s.in_flight),
  Dupefilter: (s) => (s.dupefilter && s.is_estimate ? "~" : "") + count(s.dupefilter),
  Pages: (s) => count(s.pages),
  Items: (s) => count(s.items),
  Failed: (s) => count(s.failed),
  "Pages/s": (s) => rate(s.pages_per_second),
  "Items/s": (s) => rate(s.items_per_second),
};

export function spiders(view, choice) {
  const { status, spiders, spider: chosen } = view;
  if (!spiders.length) {
    return [heading("Spiders"), empty(status.redis.reachable ? "None yet: run `fleet deploy`." : NO_REDIS)];
  }
  const named = spiders.filter(nameMatcher(choice.name ?? ""));
  const matching = named.filter((spider) => !choice.state || statesOf(spider).includes(choice.state));
  // The row that has the focus stays, whatever has become of its spider.
  const focused = document.activeElement.closest(".spider")?.dataset.key;
  const listed = new Set(matching.filter((spider, index) => choice.all || index < ROWS || spider.name === chosen));
  const rows = spiders.filter((spider) => listed.has(spider) || spider.name === focused).map((spider) => row(spider, view, choice));
  return [
    heading("Spiders", matching.length < spiders.length ? `${count(matching.length)} of ${count(spiders.length)}` : count(spiders.length),
      filters(spiders, named, choice)),
    missing(view),
    rows.length
      ? table(["Spider", "State", "Latest runs"], Object.keys(FIGURES), rows, `${choice.state} ${choice.name}`)
      : empty("No spider matches."),
    listed.size < matching.length && footnote(`These are the first ${ROWS}. `, link({ ...choice, all: 1 }, false, `Show all ${count(matching.length)}`)),
  ];
}

// Any part of the name, in any case. `*` stands for any text.
function nameMatcher(typed) {
  const pattern = new RegExp(typed.trim().split(/\*+/).map((part) => part.replace(/\W/g, "\\$&")).join(".*"), "i");
  return ({ name }) => pattern.test(name);
}

const statesOf = ({ states }) => states.map((state) => (GOING.includes(state) ? "going" : state));

function filters(spiders, named, choice) {
  const states = new Set([...spiders.flatMap(statesOf), choice.state].filter(Boolean));
  const option = (state) => [state, `${state} ${count(named.filter((spider) => statesOf(spider).includes(state)).length)}`];
  return div("filters",
    html("input", { id: "name", type: "search", placeholder: "Filter by name", "aria-label": "Filter spiders by name", autocomplete: "off", spellcheck: "false" }),
    tabs("Filter spiders by state", choice, "state", Object.fromEntries([["", "all"], ...[...states].map(option)])));
}

// What the address names, if that is not there.
function missing({ missing, spider }) {
  if (!missing) return null;
  const name = html("b", { class: "scraped" }, missing.name);
  const text = missing.kind === "spider"
    ? ["This project has no spider named ", name, ". Choose another below."]
    : [spider ? [html("b", {}, spider), " has no run "] : "There is no run ", name, ". It may be older than those that are kept."];
  return html("div", { id: "missing", "data-key": "missing" }, note("amber", text));
}

function row(spider, { status, spider: chosen }, { run, reason, page, ...choice }) {
  const { name, states, outcomes, warnings, ended_at } = spider;
  const verdicts = Object.entries(outcomes), isOne = verdicts.length === 1 && verdicts[0][1] === 1;
  // The state may have said all there is to say of a single run.
  const tally = verdicts.filter(([verdict]) => !(isOne && states.includes(verdict)))
    .map(([verdict, number]) => badge(isOne ? verdict : `${count(number)} ${verdict}`, toneOf(verdict)));
  const latest = [...tally, warnings && badge(counted(warnings, "warning"), "amber"), ended_at && span("muted", ago(ended_at, status.time))];
  return {
    key: name,
    classes: `spider choice ${name === chosen ? "chosen" : ""}`,
    lead: [
      link({ ...choice, spider: name }, name === chosen, name),
      div("badges", states.map((state) => badge(state))),
      latest.some(Boolean) && div("badges", latest),
    ],
    values: Object.values(FIGURES).map((figure) => figure(spider.figures)),
  };
}
