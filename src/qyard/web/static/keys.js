// Shortcuts. Most of them press whichever control on the page has that `data-key`.

import { ask } from "./dialogs.js";
import { h } from "./dom.js";

const HELP = [
  ["1 2 3 4", "Overview, jobs, timeline, usage"],
  ["n", "Submit a job"],
  ["/", "Search"],
  ["j k", "Next and previous row; Enter opens it"],
  ["x", "Select the row"],
  ["c h l r", "Cancel, hold, release, rerun"],
  ["[ ]", "Previous and next page"],
  ["← ↑ ↓ →", "Move in the map of nodes"],
  ["t", "Light or dark"],
  ["Esc", "Leave a field or a dialog"],
];

export function showHelp() {
  const line = ([keys, about]) => h("div", h("dt", keys.split(" ").map((key) => h("kbd", key))), h("dd", about));
  ask("Keyboard", h("dl.facts", HELP.map(line)), h("button", { autofocus: true }, "Close"));
}

function moveBy(step) {
  const rows = [...document.querySelectorAll("main tbody tr:has(a)")];
  const at = rows.indexOf(document.activeElement.closest("tr"));
  rows[at < 0 ? 0 : at + step]?.querySelector("a").focus();
}

const OWN = {
  j: () => moveBy(1),
  k: () => moveBy(-1),
  x: () => document.activeElement.closest("tr")?.querySelector("[type=checkbox]")?.click(),
};

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target.matches("input:not([type=checkbox]), textarea, select")) {
    if (event.key !== "Escape") return;
    event.preventDefault();
    return document.querySelector("main").focus({ preventScroll: true });
  }
  const control = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (!control && !OWN[event.key]) return;
  event.preventDefault();
  if (!control) OWN[event.key]();
  else if (control.matches("input")) control.focus();
  else control.click();
}
