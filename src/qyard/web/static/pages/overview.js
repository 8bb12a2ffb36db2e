import { get } from "../api.js";
import { h } from "../dom.js";
import { counted, moment, number, sentence, size, sum, visible } from "../format.js";
import { href } from "../router.js";
import { among, KINDS, LIVE } from "../states.js";
import { badge, card, gauge, heading, jobLink, progress, table, tallyText } from "../widgets.js";
import { MOST_CARDS, nodeBadge, nodeMap } from "./node-map.js";

const MOST_OUTAGES = 12;

function tiles(overview) {
  const { tasks, cpus, memory, gpus } = overview;
  const count = (label, state, kind) =>
    h("a.card.tile", { href: href("jobs", null, { state }) }, badge(kind, label), h("span.figure", number(among(tasks, KINDS[kind]))));
  return h(
    ".tiles",
    h(".card.tile.wide", gauge("CPUs", cpus.used, cpus.total)),
    h(".card.tile.wide", gauge("Memory", memory.used, memory.total, size)),
    gpus.total > 0 && h(".card.tile.wide", gauge("GPUs", gpus.used, gpus.total)),
    count("Running", "running", "running"),
    count("Pending", "pending", "pending"),
  );
}

function queues(overview) {
  const columns = [
    ["Queue", (queue) => [h("a", { href: href("jobs", null, { queue: queue.name }) }, queue.name), " ", queue.condition && badge("paused", queue.condition)]],
    ["Running", (queue) => number(queue.running), "end"],
    ["Pending", (queue) => number(queue.pending), "end"],
  ];
  return card("Queues", null, table("Queues", columns, overview.queues, (queue) => queue.name));
}

function arrays({ arrays: jobs }) {
  const item = (job) => {
    const total = sum(Object.values(job.tasks));
    return h(
      "li",
      { key: job.id },
      h(".spread", jobLink(job.id, `${job.id} ${visible(job.name)}`), h("span", `${number(total - among(job.tasks, LIVE))} of ${number(total)}`)),
      progress(job.tasks),
      h("small", tallyText(job.tasks)),
    );
  };
  return jobs.length > 0 && card("Arrays", null, h("ul.items", jobs.map(item)));
}

function outages({ outages: groups }) {
  const item = (group) =>
    h("li", h(".spread", h("span", { title: group.nodes }, group.nodes), nodeBadge(group)), h("small", `${counted(group.count, "node")}: ${group.note || "no reason was given"}`));
  const more = groups.length > MOST_OUTAGES && h("li", h("small", `and ${groups.length - MOST_OUTAGES} more`));
  return groups.length > 0 && card("Out of service", null, h("ul.items", groups.slice(0, MOST_OUTAGES).map(item), more));
}

function reservations({ reservations: all }) {
  const item = (each) =>
    h(
      "li",
      { key: each.name },
      h(".spread", h("span", each.name), h("span", `${moment(each.start)} – ${moment(each.end)}`)),
      h("small", [each.nodes || "all nodes", each.holders || "maintenance", each.note].filter(Boolean).join(" · ")),
    );
  return all.length > 0 && card("Reservations", null, h("ul.items", all.map(item)));
}

export function overviewPage() {
  const map = nodeMap();
  return {
    load: () => get("overview"),
    view(overview, { query }) {
      const states = Object.entries(overview.conditions).map(([name, count]) => `${number(count)} ${name}`);
      return [
        heading(overview.cluster, h("span.label", [counted(overview.nodes.length, "node"), ...states].join(" · "))),
        overview.warnings.map((text) => h("p.notice.failed", `${sentence(text)}.`)),
        tiles(overview),
        h(
          ".columns",
          map(overview, query),
          h(".stack", queues(overview), overview.nodes.length > MOST_CARDS && outages(overview), arrays(overview), reservations(overview)),
        ),
      ];
    },
  };
}
