// Nodes down the side and time across: what runs, what is planned, and what is reserved.

import { get } from "../api.js";
import { h } from "../dom.js";
import { clock, counted, day, moment, visible } from "../format.js";
import { href, pageNumber, setQuery } from "../router.js";
import { choices, empty, heading, nodeLink, pager, searchField } from "../widgets.js";

const PAGE_SIZE = 40;
const SPANS = [["fit", "Fit"], ["1", "1 hour"], ["6", "6 hours"], ["24", "1 day"], ["168", "1 week"]];
const TICKS = [5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10080].map((minutes) => 60 * minutes);
const PAST = 0.12;

function axis(now, ahead) {
  const length = ahead / (1 - PAST);
  const begin = now - PAST * length;
  const place = (time) => Math.min(Math.max((100 * (time - begin)) / length, 0), 100);
  const step = TICKS.find((each) => length / each <= (innerWidth < 800 ? 4 : 10)) ?? TICKS.at(-1);
  const zone = 60 * new Date().getTimezoneOffset();
  const ticks = [];
  for (let at = Math.ceil((begin - zone) / step) * step + zone; place(at) < (innerWidth < 800 ? 84 : 96); at += step) {
    ticks.push({ at, label: (at - zone) % 86400 ? clock(at) : day(at) });
  }
  const left = (time) => ({ left: `${place(time).toFixed(2)}%` });
  const between = (start, end) => ({ ...left(start), width: `${(place(end ?? Infinity) - place(start)).toFixed(2)}%` });
  return { ticks, left, between, shows: (start) => place(start) < 100, isNearNow: (at) => Math.abs(at - now) < length / 25 };
}

export function describeBooking(bar) {
  const until = bar.end ? `until ${moment(bar.end)} at the latest` : "with no time limit";
  const tasks = bar.tasks > 1 ? `${counted(bar.tasks, "task")}, ` : "";
  return `${bar.id} ${visible(bar.name)} (${bar.user}): ${tasks}${counted(bar.cpus, "CPU")}, ${bar.state} from ${moment(bar.start)} ${until}`;
}

function lane(each, scale) {
  const bars = each.bookings.filter((bar) => scale.shows(bar.start));
  const bar = (booking) =>
    h(
      "a.bar",
      {
        key: `${booking.id} ${booking.state}`,
        href: href("jobs", booking.id),
        class: booking.state,
        title: describeBooking(booking),
        "aria-label": describeBooking(booking),
        style: { ...scale.between(booking.start, booking.end), "--row": booking.row },
      },
      `${booking.id} ${visible(booking.name)}${booking.tasks > 1 ? ` ×${booking.tasks}` : ""}`,
    );
  const kept = ({ name, start, end }) =>
    scale.shows(start) &&
    h("span.kept", { key: name, title: `Reservation ${name}, ${moment(start)} – ${moment(end)}`, style: scale.between(start, end) }, name);
  const out = ["down", "drained"].includes(each.condition);
  return h(
    ".lane",
    { key: each.node, style: { "--rows": Math.max(0, ...bars.map((booking) => booking.row)) + 1 } },
    h(".side", nodeLink(each.node), h("small", out ? each.condition : each.left_out ? `+${each.left_out}` : "")),
    h(".track", { class: out && "out" }, each.reservations.map(kept), bars.map(bar)),
  );
}

export function chart(timeline, hours) {
  const scale = axis(timeline.now, hours ? 3600 * hours : timeline.horizon);
  const tick = ({ at, label }) => h("span", { key: at, style: scale.left(at) }, !scale.isNearNow(at) && label);
  const key = (kind, text) => h("span", h("i", { class: kind }), text);
  return [
    h(
      ".timeline",
      h(".axis", { "aria-hidden": true }, scale.ticks.map(tick), h("span.now", { style: scale.left(timeline.now) }, "now")),
      timeline.lanes.map((each) => lane(each, scale)),
    ),
    h(".legend.padded", key("bar", "running, to its time limit"), key("bar planned", "planned"), key("kept", "reserved")),
  ];
}

export function timelinePage() {
  return {
    load: ({ query }) => get("overview/timeline", { search: query.search, limit: PAGE_SIZE, offset: (pageNumber(query) - 1) * PAGE_SIZE }),
    view(timeline, { query }) {
      const span = SPANS.find(([value]) => value === query.hours)?.[0] ?? "fit";
      const search = searchField("Search nodes", query.search, (text) => setQuery({ search: text }), { "data-key": "/" });
      return [
        heading("Timeline", h("span.label", "Planned starts assume that every job runs to its time limit.")),
        h(".filters", choices("Time shown", "hours", SPANS, span), search),
        h(
          "section.card",
          timeline.lanes.length ? chart(timeline, Number(span)) : empty("No node matches"),
          pager(pageNumber(query), PAGE_SIZE, timeline.total, timeline.total === 1 ? "node" : "nodes"),
        ),
      ];
    },
  };
}
