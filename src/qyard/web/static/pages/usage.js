import { get } from "../api.js";
import { h } from "../dom.js";
import { number, percent } from "../format.js";
import { href, pageNumber } from "../router.js";
import { choices, empty, heading, meter, pager, table } from "../widgets.js";

const PAGE_SIZE = 200;
const PERIODS = [["share", "Fair share"], ["1", "Last day"], ["7", "Last week"], ["30", "Last 30 days"]];

const periodOf = (query) => PERIODS.find(([value]) => value === query.days)?.[0] ?? "share";
const hours = (value) => (value ? value.toLocaleString("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 }) : "–");

function who(row) {
  const name = row.user ? h("a", { href: href("jobs", null, { user: row.user, state: "all" }) }, row.user) : h("strong", row.account);
  return h("span.indented", { style: { "--depth": row.depth } }, name, row.queue && h("small", ` in ${row.queue}`));
}

function usedPart(row) {
  const target = row.target != null && h("b", { style: { left: percent(row.target) } });
  return h("span.with-meter", h("span.against", meter("Part of all usage", row.part, 1), target), h("span.end", percent(row.part)));
}

const FAIR_SHARE = [
  ["Account or user", who],
  ["Shares", (row) => number(row.shares), "end roomy"],
  ["Target", (row) => percent(row.target), "end"],
  ["Recent usage, against its target", usedPart, "chart"],
  ["CPU hours", (row) => hours(row.cpu_hours), "end roomy"],
  ["Factor", (row) => row.factor.toFixed(2), "end"],
  ["CPUs now", (row) => number(row.running_cpus), "end roomy"],
];

const TOTALS = [
  ["Account or user", who],
  ["Jobs", (row) => number(row.jobs), "end"],
  ["Part of all CPU hours", usedPart, "chart"],
  ["CPU hours", (row) => hours(row.cpu_hours), "end"],
  ["GPU hours", (row) => hours(row.gpu_hours), "end roomy"],
  ["Memory, GiB hours", (row) => hours(row.memory_gib_hours), "end roomy"],
];

export function usagePage() {
  const totals = new Map(); // They take a pass over the history, so each is asked for once.
  return {
    async load({ query }) {
      const days = periodOf(query);
      if (days === "share") return get("overview/shares");
      if (!totals.has(days)) totals.set(days, await get("overview/totals", { days }));
      return totals.get(days);
    },
    view({ rows }, { query }) {
      const [period, page] = [periodOf(query), pageNumber(query)];
      const about =
        period === "share"
          ? "Old usage fades. A factor above 0.5 moves jobs up the line, and one below moves them down."
          : "What jobs held. An account includes all below it.";
      const shown = rows.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
      return [
        heading("Usage", h("span.label", about)),
        h(".filters", choices("Period", "days", PERIODS, period)),
        h(
          "section.card",
          rows.length
            ? table("Usage", period === "share" ? FAIR_SHARE : TOTALS, shown, (row) => `${row.account}/${row.user}/${row.queue}`)
            : empty("No job ran in this period"),
          rows.length > PAGE_SIZE && pager(page, PAGE_SIZE, rows.length, "lines"),
        ),
      ];
    },
  };
}
