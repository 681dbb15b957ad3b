// The chosen crawl's sites, failures and items.

import { div, html, span } from "./dom.js";
import { count, counted, rate, size } from "./format.js";
import { ago, badge, crawlName, crawlSelector, empty, footnote, heading, link, NO_REDIS, table, tabs } from "./parts.js";

const SORTS = { queued: "Most queued", pages: "Most pages", failed: "Most failed" };
const SITE_FIGURES = {
  Queued: (site) => count(site.queued),
  Pages: (site) => count(site.pages),
  Failed: (site) => count(site.failed),
  "Pages/s": (site) => rate(site.pages_per_second),
};

export function sites(view, choice) {
  const { spider, sites, activity } = view;
  if (!view.has_crawl) return [];
  if (!sites) return [heading("Sites", crawlName(view)), empty(activity ? "Unknown, as only the worker runtime counts by site." : NO_REDIS)];
  const rows = sites.sites.map((site) => ({
    lead: [html("b", { class: "scraped" }, site.site), badge(site.state)],
    values: Object.values(SITE_FIGURES).map((figure) => figure(site)),
  }));
  return [
    heading("Sites", crawlName(view), rows.length > 1 && tabs("Order of sites", { ...choice, spider }, "sort", SORTS)),
    rows.length ? table(["Site", "State"], Object.keys(SITE_FIGURES), rows) : empty("None yet."),
    sites.has_more && footnote(`These are the first ${rows.length}. \`fleet sites ${crawlSelector(view)}\` lists more.`),
    sites.unsorted && footnote(`No worker has sorted ${counted(sites.unsorted, "queued request")} by site yet.`),
  ];
}

export function failures(view, asked) {
  const { status, spider, failures, has_crawl } = view;
  if (!has_crawl) return [];
  const choice = { ...asked, spider };
  return [
    heading("Failures", crawlName(view)),
    div("between controls", failures?.reasons.length && reasons(failures, choice), failures?.pages > 1 && pager(failures, choice)),
    feed(failures?.rows, "No failure is listed.", (row) => failure(row, status.time)),
    failures?.unlisted && footnote(`${count(failures.unlisted)} more were only counted, as the list was full.`),
    view.kept?.kept && keptPages(view.kept, choice),
  ];
}

// The server sends a page's source as plain text.
const source = (id, text) =>
  html("a", { href: `source?${new URLSearchParams({ id })}`, target: "_blank", rel: "noopener" }, text);

function keptPages({ run, kept, samples, error }, choice) {
  const toggle = link({ ...choice, kept: choice.kept ? "" : "1" }, false, `${choice.kept ? "Hide" : "Show"} those that went wrong`);
  const sample = ({ id, url, why }) => [div("between", badge(why, "amber"), span("muted", source(id, "Source"))), div("mono scraped", url)];
  return [
    footnote(`\`fleet pages --run ${run}\` lists ${counted(kept, "kept page")}. `, toggle),
    error ? empty(error) : samples && feed(samples, "None of them went wrong.", sample),
  ];
}

const failure = ({ reason, host, time, url, detail, referrer, page }, now) => [
  div("between", badge(reason, "red"), span("muted", `${host} · ${ago(time, now)}`)),
  div("mono scraped", url),
  detail && div("muted scraped", detail),
  referrer && div("muted", "Linked from ", span("mono scraped", referrer)),
  page && div("muted", source(page, "Source of its response")),
];

function reasons({ reasons }, { page, ...choice }) {
  const option = (reason, text) =>
    html("li", { "data-key": reason }, link({ ...choice, reason }, reason === (choice.reason ?? ""), text, { class: "chip scraped" }));
  return html("ol", { class: "chips reasons", "aria-label": "Failures by reason" },
    option("", "All"),
    reasons.map(([reason, number]) => option(reason, `${reason}: ${count(number)}`)));
}

// At either end its links stay, and lead nowhere, so that the focus is not lost.
function pager({ page, pages, skipped, rows, listed }, choice) {
  const step = (to, label, sign) =>
    link({ ...choice, page: to }, false, sign, { "aria-label": label, title: label, "aria-disabled": to === page ? "true" : null });
  return html("nav", { class: "tabs pager", "aria-label": "Pages of failures" },
    step(1, "Newest", "«"),
    step(Math.max(1, page - 1), "Newer", "‹"),
    span("", `${count(skipped + 1)}–${count(skipped + rows.length)} of ${count(listed)}`),
    step(Math.min(pages, page + 1), "Older", "›"),
    step(pages, "Oldest", "»"));
}

export const items = (view) => view.has_crawl && [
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
