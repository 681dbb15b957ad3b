// The chosen crawl's sites, failures and items.

import { div, html, span } from "./dom.js";
import { count, counted, duration, rate, size } from "./format.js";
import { badge, crawlName, crawlSelector, empty, footnote, heading, NO_REDIS, table, tabs } from "./parts.js";

const SORTS = { queued: "Most queued", pages: "Most pages", failed: "Most failed" };
const SITE_FIGURES = {
  Queued: (site) => count(site.queued),
  Pages: (site) => count(site.pages),
  Failed: (site) => count(site.failed),
  "Pages/s": (site) => rate(site.pages_per_second),
};

export function sites(view, choice) {
  const { spider, sites, activity } = view;
  if (!spider) return [];
  if (!sites) return [heading("Sites", crawlName(view)), empty(activity ? "Unknown, as only the worker runtime counts by site." : NO_REDIS)];
  const rows = sites.sites.map((site) => ({
    lead: [html("b", { class: "scraped" }, site.site), badge(site.state)],
    values: Object.values(SITE_FIGURES).map((figure) => figure(site)),
  }));
  return [
    heading("Sites", crawlName(view), rows.length > 1 && tabs("Order of sites", choice, "sort", SORTS)),
    rows.length ? table(["Site", "State"], Object.keys(SITE_FIGURES), rows) : empty("None yet."),
    sites.has_more && footnote(`These are the first ${rows.length}. \`fleet sites ${crawlSelector(view)}\` lists more.`),
    sites.unsorted && footnote(`No worker has sorted ${counted(sites.unsorted, "queued request")} by site yet.`),
  ];
}

export function failures(view) {
  const { status, spider, activity, of_run, runs } = view;
  if (!spider) return [];
  const total = (of_run ? runs?.run : status.spiders.find(({ name }) => name === spider))?.failed;
  const latest = feed(activity?.failures, "No failure is listed.", (failure) => [
    div("between", badge(failure.reason, "red"),
      span("muted", `${failure.host} · ${duration(status.time - failure.time)} ago`)),
    div("mono scraped", failure.url),
    failure.detail && div("muted scraped", failure.detail),
    failure.referrer && div("muted", "Linked from ", span("mono scraped", failure.referrer)),
  ]);
  const shown = activity?.failures.length;
  return [
    heading("Failures", crawlName(view)),
    total && activity?.reasons.length && reasons(activity.reasons, total),
    latest,
    shown && total > shown && footnote(`These are the latest ${shown}. \`fleet failed ${crawlSelector(view)}\` lists more.`),
  ];
}

function reasons(commonest, total) {
  const rest = commonest.reduce((left, [, number]) => left - number, total);
  return html("ol", { class: "card reasons", "aria-label": "Failures by reason" },
    commonest.map(([reason, number]) => html("li", {}, badge(`${reason}: ${count(number)}`, "red"))),
    rest > 0 && html("li", { class: "muted" }, `and ${count(rest)} more`));
}

export const items = (view) => view.spider && [
  heading("Latest items", crawlName(view)),
  feed(view.activity?.items, "No item is in Redis.", (item) => [
    html("dl", {}, item.fields.map(([name, value]) => [
      html("dt", { class: "muted scraped" }, name),
      html("dd", { class: name ? "mono scraped" : "mono scraped whole" }, value),
    ])),
    item.shortened && div("muted", `Shortened from ${size(item.size)}.`),
  ]),
];

function feed(entries, whenEmpty, render) {
  if (!entries?.length) return empty(entries ? whenEmpty : NO_REDIS);
  return html("ol", { class: "card feed", tabindex: 0 }, entries.map((entry) => html("li", {}, render(entry))));
}
