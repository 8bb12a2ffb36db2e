// The bar at the top of every page.

import { h } from "./dom.js";
import { showHelp } from "./keys.js";
import { href } from "./router.js";
import { signOut } from "./session.js";
import { toggleTheme } from "./theme.js";
import { badge } from "./widgets.js";

const SECTIONS = [["", "Overview"], ["jobs", "Jobs"], ["timeline", "Timeline"], ["usage", "Usage"]];

const iconButton = (label, sign, key, onclick) =>
  h("button.icon", { "aria-label": label, title: label, "data-key": key, onclick }, sign);

export function bar(me, section, connected) {
  const link = ([name, title], at) =>
    h("a", { href: href(name), "data-key": at + 1, "aria-current": name === section ? "page" : null }, title);
  return [
    me && h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to the page"),
    h("span.brand", h("img", { src: "static/icon.svg", alt: "", width: 22, height: 22 }), "qyard"),
    me && h("nav", { "aria-label": "Pages" }, SECTIONS.map(link)),
    h(
      ".tools",
      me && h("span", { id: "link", role: "status" }, connected ? badge("live", "Live") : badge("cancelled", "Not connected")),
      me && h("a.button.primary", { href: href("submit"), "data-key": "n" }, "Submit"),
      iconButton("Light or dark", "◐", "t", toggleTheme),
      me && iconButton("Keyboard shortcuts", "?", "?", showHelp),
      me && h("span.who", { title: `Role: ${me.role}` }, me.user),
      me && h("button.quiet", { onclick: signOut }, "Sign out"),
    ),
  ];
}
