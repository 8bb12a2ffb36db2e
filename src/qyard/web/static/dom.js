// Views describe elements with `h`; `render` changes only what differs, so that focus, selected
// text and scroll outlast a refresh. Strings only ever become text nodes and attribute values.

const described = new WeakMap();
const LIVE_PROPERTIES = new Set(["value", "checked", "selected"]);

/** `h("a.quiet", { href }, "text")`. A `key` follows an element among its siblings. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const given = rest[0]?.constructor === Object ? rest.shift() : {};
  const names = [...classes, given.class].filter(Boolean).join(" ");
  return new Description(tag || "div", { ...given, class: names || null }, rest);
}

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

export function render(parent, children) {
  const focused = document.activeElement;
  patchChildren(parent, [children]);
  // An element that is moved loses the focus.
  if (focused !== document.activeElement && focused?.isConnected) {
    focused.focus({ preventScroll: true });
  }
}

function patchChildren(parent, children) {
  // Absent children keep their place in the count, so their siblings stay who they were.
  const wanted = new Map();
  const collect = (child, path) => {
    if (Array.isArray(child)) child.forEach((each, at) => collect(each, `${path}.${at}`));
    else if (child instanceof Description) {
      wanted.set(`${child.tag} ${child.props.key == null ? path : `=${child.props.key}`}`, child);
    } else if (child || child === 0) wanted.set(path, String(child));
  };
  collect(children, "");

  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = described.get(node)?.key;
    if (wanted.has(key)) kept.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [key, child] of wanted) {
    const isText = typeof child === "string";
    const node = kept.get(key) ?? (isText ? new Text() : document.createElement(child.tag));
    if (isText) patchText(node, child);
    else {
      patchChildren(node, child.children);
      patchProps(node, described.get(node)?.props ?? {}, child.props);
    }
    described.set(node, { key, props: child.props });
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patchText(node, text) {
  if (node.data === text) return;
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}

function patchProps(element, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    const value = after[name];
    if (name === "key" || (value === before[name] && name !== "checked")) continue;
    if (name === "style") {
      for (const each of Object.keys({ ...before.style, ...value })) {
        if (value?.[each] === before.style?.[each]) continue;
        element.style.setProperty(each, value?.[each] ?? "");
      }
    } else if (name.startsWith("on")) element[name] = value ?? null;
    else if (LIVE_PROPERTIES.has(name)) {
      if (element[name] !== value) element[name] = value ?? "";
    } else if (name.startsWith("aria-") && value != null) element.setAttribute(name, value);
    else if (value == null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
}
