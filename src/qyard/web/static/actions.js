// Cancel, hold, release and rerun, for one job or several.

import { jobPath, post } from "./api.js";
import { ask, notify } from "./dialogs.js";
import { h } from "./dom.js";
import { counted, sentence, visible } from "./format.js";
import { among, LIVE, UNSUCCESSFUL } from "./states.js";

const isHeld = (job) => job.reason === "held";
// An array is shown by one of its rows, so others may be held while that one is not.
const mayBeHeld = (job) => isHeld(job) || (job.tasks.pending && job.state !== "pending");

const ACTIONS = {
  hold: { key: "h", done: "Held", applies: (job) => job.tasks.pending && !isHeld(job) },
  release: { key: "l", done: "Released", applies: mayBeHeld },
  rerun: {
    key: "r",
    done: "Queued again",
    applies: (job) => among(job.tasks, UNSUCCESSFUL),
    warning: "What did not complete runs again from the start, under the same id.",
  },
  cancel: {
    key: "c",
    done: "Cancelled",
    applies: (job) => among(job.tasks, LIVE),
    warning: "What runs is stopped, and what waits will not start.",
  },
};

export const mayControl = (job, me) => job.user === me.user || me.role !== "user";

const named = (jobs) => (jobs.length > 1 ? counted(jobs.length, "job") : `job ${jobs[0].id}`);

async function confirmed(verb, jobs) {
  const names = jobs.slice(0, 5).map((job) => h("li", `${job.id} ${visible(job.name)} (${job.user})`));
  return ask(
    `${sentence(verb)} ${named(jobs)}?`,
    [h("ul", names, jobs.length > 5 && h("li", `and ${jobs.length - 5} more`)), h("p", ACTIONS[verb].warning)],
    h("button", { autofocus: true }, "Go back"),
    h("button", { value: "yes", class: verb === "cancel" ? "danger" : "primary" }, `${sentence(verb)} ${named(jobs)}`),
  );
}

async function carryOut(verb, jobs, finished) {
  if (ACTIONS[verb].warning && !(await confirmed(verb, jobs))) return;
  const refusals = [];
  for (const job of jobs) await post(jobPath(job.id, verb)).catch((error) => refusals.push(error.message));
  const others = refusals.length > 1 ? `, and ${refusals.length - 1} more were refused` : "";
  if (refusals.length) notify(`${sentence(refusals[0])}${others}.`, true);
  else notify(`${ACTIONS[verb].done}: ${named(jobs)}.`);
  finished();
}

/** They stay focusable while they do not apply, so that using one does not drop the focus. */
export function actionButtons(jobs, finished) {
  return Object.entries(ACTIONS).map(([verb, { key, applies }]) => {
    const targets = jobs.filter(applies);
    const onclick = () => targets.length && carryOut(verb, targets, finished);
    return h("button", { "aria-disabled": !targets.length, "data-key": key, onclick }, sentence(verb));
  });
}
