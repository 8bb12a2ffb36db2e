// Questions and notices.

import { h, render } from "./dom.js";

const NOTICE_MS = 6000;
const dialog = document.getElementById("dialog");
const toast = document.getElementById("toast");
let fading;

/** Resolves to the value of the button that was pressed; empty after Escape. */
export function ask(title, content, ...buttons) {
  dialog.returnValue = "";
  dialog.replaceChildren();
  render(dialog, h("form", { method: "dialog" }, h("h2", { id: "dialog-title" }, title), content, h("footer", buttons)));
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

/** A failure stays until it is dismissed. */
export function notify(text, failed = false) {
  const dismiss = () => render(toast, null);
  clearTimeout(fading);
  const button = failed && h("button", { onclick: dismiss }, "Dismiss");
  render(toast, h("p", { class: failed && "failed" }, h("span", text), button));
  if (!failed) fading = setTimeout(dismiss, NOTICE_MS);
}
