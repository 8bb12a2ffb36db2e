// Jobs or tasks, one to a row.

import { h } from "../dom.js";
import { duration, number, size, visible } from "../format.js";
import { jobLink, progress, stateBadge, table, tallyText } from "../widgets.js";

export const isMany = (job) => job.array_size != null && job.index == null;

function where({ node_names: nodes }) {
  return nodes.length > 2 ? `${nodes[0]} and ${nodes.length - 1} more nodes` : nodes.join(", ");
}

function note(job) {
  const words = visible(job.detail) || (job.node_names.length ? `on ${where(job)}` : "");
  if (!isMany(job)) return h("span", { title: words }, words);
  const text = job.state === "pending" ? `${tallyText(job.tasks)}; ${words}` : tallyText(job.tasks);
  return h("span.with-meter", { title: text }, progress(job.tasks), h("span", text));
}

function time(job) {
  const limit = job.time_limit && !isMany(job) && h("small", ` / ${duration(job.time_limit)}`);
  return [job.elapsed == null ? "–" : duration(job.elapsed), limit];
}

export function jobTable(label, jobs, { first = null, ofOneJob = false } = {}) {
  const columns = [
    first,
    ["Id", (job) => jobLink(job.id), "id"],
    !ofOneJob && ["Name", (job) => h("span", { title: visible(job.name) }, visible(job.name)), "name"],
    !ofOneJob && ["User", (job) => job.user, "word roomy"],
    !ofOneJob && ["Queue", (job) => job.sent_to ?? job.queue, "word roomy"],
    ["State", stateBadge, "state"],
    !ofOneJob && ["CPUs", (job) => job.cpus || "–", "end count wide-only"],
    !ofOneJob && ["Memory", (job) => (job.memory ? size(job.memory) : "–"), "end amount wide-only"],
    !ofOneJob && ["GPUs", (job) => (job.gpus ? number(job.gpus) : "–"), "end count wide-only"],
    ["Time", time, "end time roomy"],
    ["Where, or why not", note, "note"],
  ];
  return table(label, columns, jobs, (job) => job.id, "jobs");
}
