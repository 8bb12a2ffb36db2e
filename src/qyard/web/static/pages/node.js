import { get } from "../api.js";
import { h } from "../dom.js";
import { counted, moment, number, size, visible } from "../format.js";
import { badge, card, empty, gauge, heading, jobLink, table } from "../widgets.js";
import { nodeBadge } from "./node-map.js";
import { chart } from "./timeline.js";

const BOOKINGS = [
  ["Id", (each) => jobLink(each.id)],
  ["Name", (each) => visible(each.name), "clipped"],
  ["User", (each) => each.user],
  ["State", (each) => badge(each.state === "planned" ? "pending" : "running", each.state)],
  ["Tasks", (each) => number(each.tasks), "end"],
  ["CPUs", (each) => number(each.cpus), "end"],
  ["Start", (each) => moment(each.start), "end"],
  ["Latest end", (each) => (each.end ? moment(each.end) : "–"), "end"],
];

const GPUS = [
  ["GPU", (gpu) => gpu.position],
  ["Type", (gpu) => gpu.type],
  ["Held by", (gpu) => (gpu.jobs.length ? gpu.jobs.map((id) => [jobLink(id), " "]) : gpu.busy_outside ? "busy outside qyard" : "free")],
];

export function nodePage() {
  return {
    load: ({ id }) => get(`overview/nodes/${encodeURIComponent(id)}`),
    view({ node, features, gpus, timeline }) {
      const [{ bookings, left_out: leftOut }] = timeline.lanes;
      const more = leftOut > 0 && h("span.label", `and ${counted(leftOut, "more job")}`);
      return [
        heading(node.name, nodeBadge(node), h("span.label", features.join(", "))),
        node.note && h("p.notice", node.note),
        h(
          ".tiles",
          h(".card.tile.wide", gauge("CPUs", node.cpus.used, node.cpus.total)),
          h(".card.tile.wide", gauge("Memory", node.memory.used, node.memory.total, size)),
          node.gpus.total > 0 && h(".card.tile.wide", gauge("GPUs", node.gpus.used, node.gpus.total)),
        ),
        card("Timeline", null, chart(timeline)),
        card("Jobs", more, bookings.length ? table("Jobs", BOOKINGS, bookings, (each) => `${each.id} ${each.state}`) : empty("Nothing runs here")),
        gpus.length > 0 && card("GPUs", null, table("GPUs", GPUS, gpus, (gpu) => gpu.position)),
      ];
    },
  };
}
