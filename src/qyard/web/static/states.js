// The states of jobs, in the few kinds that have a colour and a sign of their own.

import { sum } from "./format.js";

export const KINDS = {
  completed: ["completed"],
  failed: ["failed", "signalled", "timeout", "out_of_memory", "launch_failed", "lost"],
  cancelled: ["cancelled"],
  running: ["running", "starting", "finishing", "exiting", "suspended"],
  pending: ["pending"],
};
export const LIVE = [...KINDS.running, ...KINDS.pending];
export const UNSUCCESSFUL = [...KINDS.failed, ...KINDS.cancelled];

export const kindOf = (state) => Object.keys(KINDS).find((kind) => KINDS[kind].includes(state));

/** Of a tally by state, how many are in these. */
export const among = (tasks, states) => sum(states.map((state) => tasks[state]));
