// The nodes: a card for each of a few, a square for each of many.

import { h } from "../dom.js";
import { counted, number, part, percent, size } from "../format.js";
import { href } from "../router.js";
import { badge, card, choices, empty, meter } from "../widgets.js";

export const MOST_CARDS = 32;
const MEASURES = [["cpus", "CPUs", number], ["memory", "Memory", size], ["gpus", "GPUs", number]];
const BADGES = { down: "failed", drained: "paused", reserved: "paused", maintenance: "paused", idle: "idle" };

export const nodeBadge = (node) => badge(BADGES[node.condition] ?? "running", node.condition);

function nodeCard(node) {
  const line = ([name, label, format]) => {
    const { used, total } = node[name];
    return total > 0 && [h("span.label", label), meter(label, used, total), h("span.end", `${format(used)}/${format(total)}`)];
  };
  const about = node.note || [counted(node.jobs, "job"), node.gpu_type].filter(Boolean).join(" · ");
  return h(
    "a.node",
    { key: node.name, href: href("nodes", node.name), class: node.condition },
    h("header", h("strong", node.name), nodeBadge(node)),
    h(".lines", MEASURES.map(line)),
    h("small", { title: about }, about),
  );
}

function described(node) {
  const amounts = MEASURES.filter(([name]) => node[name].total).map(
    ([name, label, format]) => `${label} ${format(node[name].used)}/${format(node[name].total)}`,
  );
  return [node.name, node.condition, ...amounts, node.note].filter(Boolean).join(" · ");
}

/** The map is one stop for Tab, and the arrows move within it. */
function moveInMap(event) {
  const cells = [...event.currentTarget.children];
  const columns = getComputedStyle(event.currentTarget).gridTemplateColumns.split(" ").length;
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
  const ends = { Home: 0, End: cells.length - 1 };
  if (!(event.key in steps || event.key in ends)) return;
  event.preventDefault();
  cells[ends[event.key] ?? cells.indexOf(event.target) + steps[event.key]]?.focus();
}

export function nodeMap() {
  let pointed = null;

  function squares(nodes, measure) {
    const current = nodes.find((node) => node.name === pointed);
    // Drawing thousands of squares again for each move of the pointer would drag.
    const point = ({ target, currentTarget, type }) => {
      if (!target.dataset.node) return;
      pointed = target.dataset.node;
      currentTarget.nextSibling.firstChild.data = target.ariaLabel;
      if (type === "mouseover") return;
      for (const cell of currentTarget.querySelectorAll("[tabindex='0']")) cell.tabIndex = -1;
      target.tabIndex = 0;
    };
    const square = (node, at) =>
      h("a", {
        key: node.name,
        href: href("nodes", node.name),
        class: `${node.condition}${node[measure].total ? "" : " without"}`,
        tabindex: at ? -1 : 0,
        "data-node": node.name,
        "aria-label": described(node),
        onfocus: (event) => point({ target: event.target, currentTarget: event.target.parentNode }),
        style: { "--full": percent(part(node[measure].used, node[measure].total)) },
      });
    const key = (kind, full, text) => h("span", h("i", { class: kind, style: { "--full": full } }), text);
    const style = { "--side": nodes.length > 1000 ? "11px" : nodes.length > 500 ? "15px" : nodes.length > 150 ? "22px" : "32px" };
    return h(
      ".padded",
      h(".map", { role: "group", "aria-label": "Map of nodes", style, onkeydown: moveInMap, onmouseover: point }, nodes.map(square)),
      h("p.readout", current ? described(current) : "Point at a node, or move to it with the arrow keys."),
      h(
        ".legend",
        [key("idle", "0%", "idle"), key("busy", "50%", "half used"), key("busy", "100%", "full")],
        [key("drained", "0%", "drained"), key("reserved", "0%", "reserved"), key("down", "0%", "down")],
      ),
    );
  }

  return (overview, query) => {
    const { nodes } = overview;
    if (!nodes.length) return card("Nodes", null, empty("No node has joined yet", "qyard site token prints the line that joins one."));
    if (nodes.length <= MOST_CARDS) return card("Nodes", null, h(".nodes", nodes.map(nodeCard)));
    const offered = MEASURES.filter(([name]) => overview[name].total);
    const measure = offered.find(([name]) => name === query.map)?.[0] ?? "cpus";
    return card("Nodes", choices("Fill the squares by", "map", offered, measure), squares(nodes, measure));
  };
}
