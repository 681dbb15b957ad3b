// Small pieces that several panels share.

import { div, html, span, svg } from "./dom.js";
import { count, duration, withLocalTimes } from "./format.js";

export const NO_REDIS = "Unknown, as it could not be read from Redis.";

const TONES = {
  crawling: "green", running: "green", up: "green", done: "blue", starting: "blue",
  paused: "amber", pending: "amber", stopping: "amber", orphaned: "amber", drift: "amber",
  "budget spent": "amber", stalled: "red", silent: "red", resting: "red",
  "page limit": "violet", stopped: "amber", rejected: "red", failed: "red", broken: "red", "no items": "amber",
};
export const toneOf = (state) => TONES[state] ?? "grey";

// fleet's own messages put commands between backticks. Scraped text never goes through this.
export const prose = (text) =>
  withLocalTimes(text).split(/`([^`]+)`/).map((part, i) => (i % 2 ? html("code", {}, part) : part));

export const badge = (text, tone = toneOf(text)) => span(`badge ${tone}`, text);
export const empty = (text) => div("card empty", prose(text));
export const note = (tone, ...text) => div(`note ${tone}`, text);

export const bar = (share, tone, label) =>
  svg("svg", { class: `gauge ${tone}`, ...(label ? { role: "img", "aria-label": label } : { "aria-hidden": "true" }) },
    svg("rect", { width: `${Math.min(1, share) * 100}%`, height: "100%", rx: 3 }));

export const footnote = (text, ...more) => html("p", { class: "muted" }, prose(text), more);

export const heading = (title, subject, control) =>
  div("heading", html("h2", {}, title, subject && span("muted", subject)), control);

// The first of many `parts`, and the rest on request. `wrap` makes a list of each.
export function folded(parts, limit, noun, wrap = (some) => some) {
  if (parts.length <= limit + 1) return parts.length && wrap(parts);
  const summary = html("summary", {}, `${count(parts.length - limit)} more ${noun}s`);
  return [wrap(parts.slice(0, limit)), html("details", {}, summary, wrap(parts.slice(limit)))];
}

export const ago = (time, now) => `${duration(now - time)} ago`;
export const argsOf = ({ args }) => Object.entries(args).map(([name, value]) => `${name}=${value}`).join(" ");
export const isGoing = (run) => run.outcome === "queued" || run.outcome === "running";

// The charts, sites, failures and items are of the spider's own crawl, or of one run.
export const crawlName = ({ spider, of_run }) => (of_run ? `${spider}, run ${of_run}` : spider);
export const crawlSelector = ({ spider, of_run }) => (of_run ? `--run ${of_run}` : spider);

// The reader's choices live in the address, so that a view can be bookmarked.
export const addressOf = (choice) => `#${new URLSearchParams(Object.entries(choice).filter(([, value]) => value))}`;
export const link = (choice, isCurrent, text, attributes) =>
  html("a", { href: addressOf(choice), "aria-current": isCurrent ? "true" : null, ...attributes }, text);

// Links that set one `key` of the choice. The first option is the default.
export function tabs(label, choice, key, options) {
  const chosen = Object.hasOwn(options, choice[key]) ? choice[key] : Object.keys(options)[0];
  return html("nav", { class: "tabs", "aria-label": label },
    Object.entries(options).map(([value, text]) => link({ ...choice, [key]: value }, value === chosen, text, { "data-key": value })));
}

// A row has its `lead` cells, then a figure for each of `figures`. On a phone it becomes a card.
// Its `key` says what it is of, as does the table's.
export function table(leads, figures, rows, key = "table") {
  const header = [
    leads.map((title) => html("th", {}, title)),
    figures.map((title) => html("th", { class: "figure" }, title)),
  ];
  const row = ({ key, lead, values, classes }) => html("tr", { class: classes, "data-key": key },
    lead.map((cell) => html("td", { class: "lead" }, cell)),
    values.map((value, i) => {
      const isBlank = /^(0|0\.0|\?)$/.test(value);
      return html("td", { class: isBlank ? "figure muted" : "figure", "data-label": figures[i] }, value);
    }));
  return html("div", { class: "card scrolls", "data-key": key },
    html("table", {}, html("thead", {}, html("tr", {}, header)), html("tbody", {}, rows.map(row))));
}
