// Pieces that several pages show.

import { h } from "./dom.js";
import { number, part, percent, sum } from "./format.js";
import { href, hrefWith } from "./router.js";
import { among, kindOf, KINDS } from "./states.js";

const share = (fraction) => `${(100 * fraction).toFixed(2)}%`;

export const jobLink = (id, text = id) => h("a", { href: href("jobs", id) }, text);
export const nodeLink = (name) => h("a", { href: href("nodes", name) }, name);
export const badge = (kind, text) => h("span.badge", { class: kind }, text);

export function stateBadge({ state, reason }) {
  if (reason === "held") return badge("paused", "held");
  const kind = state === "suspended" ? "paused" : (kindOf(state) ?? "cancelled");
  return badge(kind, state.replaceAll("_", " "));
}

export function card(title, aside, ...content) {
  return h("section.card", h("header", h("h2", title), aside), content);
}

export const heading = (title, ...rest) => h(".heading", h("h1", title), rest);
export const empty = (title, ...hint) => h(".empty", h("strong", title), h("p", hint));

export function meter(label, used, total) {
  const fraction = part(used, total);
  const aria = { role: "img", "aria-label": `${label}: ${percent(fraction)}` };
  return h("span.meter", aria, h("i", { style: { width: share(fraction) } }));
}

export function gauge(label, used, total, format = number) {
  return h(
    ".gauge",
    h("span.label", label),
    h("span.figure", format(used), h("small", ` of ${format(total)}`)),
    h("span.label.end", total ? percent(used / total) : ""),
    meter(label, used, total),
  );
}

/** An array's tasks by kind, as pairs. */
export function tally(tasks) {
  const kinds = Object.entries(KINDS).map(([kind, states]) => [kind, among(tasks, states)]);
  return kinds.filter(([, count]) => count);
}

export const tallyText = (tasks) =>
  tally(tasks).map(([kind, count]) => `${number(count)} ${kind}`).join(", ");

export function progress(tasks) {
  const total = sum(Object.values(tasks));
  const pieces = tally(tasks).map(([kind, count]) =>
    h("i", { key: kind, class: kind, style: { width: share(count / total) } }),
  );
  return h("span.meter", { role: "img", "aria-label": tallyText(tasks) }, pieces);
}

/** A column is its title, its cell for a row, and its classes. */
export function table(label, columns, rows, keyOf, classes) {
  const shown = columns.filter(Boolean);
  const titles = shown.map(([title, , style]) => h("th", { scope: "col", class: style }, title));
  const line = (row) =>
    h("tr", { key: keyOf(row) }, shown.map(([, cell, style]) => h("td", { class: style }, cell(row))));
  return h(
    ".scroller",
    h("table", { "aria-label": label, class: classes }, h("thead", h("tr", titles)), h("tbody", rows.map(line))),
  );
}

export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return h("dl.facts", given.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))));
}

/** Links that set one value of the query. The first is the default. */
export function choices(label, name, options, current) {
  const link = ([value, text], at) => {
    const chosen = value === current;
    return h("a", { href: hrefWith({ [name]: at ? value : null }), "aria-current": chosen || null }, text);
  };
  return h("nav.choices", { "aria-label": label }, options.map(link));
}

export function pager(page, pageSize, total, noun) {
  const last = Math.max(Math.ceil(total / pageSize), 1);
  const turn = (text, to, key) => {
    const possible = to >= 1 && to <= last && to !== page;
    const target = possible ? hrefWith({ page: to > 1 ? to : null }) : location.hash;
    return h("a.button", { href: target, "aria-disabled": !possible, "data-key": key }, text);
  };
  const [from, to] = [(page - 1) * pageSize + 1, Math.min(page * pageSize, total)];
  return h(
    "footer.pager",
    h("span", from > to || last === 1 ? `${number(total)} ${noun}` : `${number(from)}–${number(to)} of ${number(total)} ${noun}`),
    (last > 1 || page > 1) && [
      turn("First", 1),
      turn("Previous", Math.min(page - 1, last), "["),
      turn("Next", page + 1, "]"),
      turn("Last", last),
    ],
  );
}

/** A field that passes its text on once the typing pauses. */
export function searchField(label, value, changed, extra = {}) {
  const oninput = ({ target }) => {
    clearTimeout(target.pause);
    target.pause = setTimeout(() => target.isConnected && changed(target.value.trim()), 200);
  };
  const typing = document.activeElement?.ariaLabel === label;
  const props = { type: "search", "aria-label": label, placeholder: label, maxlength: 200, oninput };
  return h("input", { ...props, value: typing ? document.activeElement.value : (value ?? ""), ...extra });
}
