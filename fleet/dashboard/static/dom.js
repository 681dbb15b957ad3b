// Building elements. A string only ever becomes a text node, so scraped text stays text.

const SVG = "http://www.w3.org/2000/svg";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter(Boolean);

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(SVG, tag), attributes, children);

export const div = (classes, ...children) => html("div", { class: classes }, children);
export const span = (classes, ...children) => html("span", { class: classes }, children);

// Changes only what differs, so that an update keeps the reader's selection, focus and scroll, and
// what they have unfolded.
export function show(id, ...children) {
  patchChildren(document.getElementById(id), html("div", {}, children));
}

// An element with a `data-key` stays the same one wherever it moves. Others are paired in order.
function byKey(parent) {
  const seen = {};
  return new Map([...parent.childNodes].map((node) => {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    return [`${(seen[kind] = (seen[kind] ?? 0) + 1)} ${kind}`, node];
  }));
}

function patchChildren(shown, wanted) {
  const olds = byKey(shown), nodes = byKey(wanted);
  for (const [key, old] of olds) if (!nodes.has(key)) old.remove();
  let place = shown.firstChild;
  for (const [key, node] of nodes) {
    const kept = olds.get(key) ?? node;
    if (!kept.isEqualNode(node)) patch(kept, node);
    // To move an element takes the focus from it, so those before it make way and come back later.
    while (kept.contains(document.activeElement) && place !== kept) {
      place = place.nextSibling;
      place.previousSibling.remove();
    }
    if (kept === place) place = place.nextSibling;
    else shown.insertBefore(kept, place);
  }
}

function patch(old, node) {
  if (node.nodeType === Node.TEXT_NODE) {
    old.textContent = node.textContent;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) old.setAttribute(name, value);
  patchChildren(old, node);
}

// The focused link stays in view if an update moves it, unless the reader has scrolled away from it.
export function keepingFocusInView(update) {
  const focused = document.activeElement, before = focused.getBoundingClientRect();
  const wasInView = focused.matches("a") && focused.contains(document.elementFromPoint(before.x + 1, before.y + before.height / 2));
  update();
  if (wasInView && focused.getBoundingClientRect().y !== before.y) {
    (focused.closest("tr") ?? focused).scrollIntoView({ block: "nearest" });
  }
}

// Scrolls the row's own list, and not the page.
export function revealInList(row) {
  const list = row.closest(".scrolls"), [box, own] = [list, row].map((element) => element.getBoundingClientRect());
  const isInView = own.top >= box.top + list.querySelector("thead").offsetHeight && own.bottom <= box.bottom;
  if (!isInView) list.scrollTop += own.top - box.top - (box.height - own.height) / 2;
}
