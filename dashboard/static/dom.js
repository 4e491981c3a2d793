// Describes elements, and makes the page match a description. Elements that stay are changed in place, so focus,
// scrolling and selected text outlast an update. A string only ever becomes a text node.

const SVG_TAGS = new Set(["svg", "path", "circle"]);
const PROPERTIES = /^(on\w+|value|checked|disabled|spec)$/;

/** `h("td.number", {title: "Score"}, "21")`. Children may be nested in arrays, and those that are falsy are left out. */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const names = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: names || null }, children: children.flat(Infinity) };
}

export function render(parent, children) {
  const focused = document.activeElement;
  renderChildren(parent, [children].flat(Infinity));
  if (focused?.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true }); // moving a row takes its focus away
  }
}

function renderChildren(parent, children) {
  const unused = new Set(parent.childNodes);
  const byKey = new Map([...unused].map((node) => [node.key, node]));
  const pairs = [];
  children.forEach((child, index) => {
    if (!child) return;
    const key = `${child.tag} ${child.props?.key ?? index}`;
    const node = byKey.get(key) ?? Object.assign(create(child.tag), { key });
    byKey.delete(key);
    unused.delete(node);
    pairs.push([node, child]);
  });
  unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const [node, child] of pairs) {
    update(node, child);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create(tag) {
  if (!tag) return document.createTextNode("");
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function update(node, child) {
  if (!child.tag) {
    if (node.data !== child) node.data = child;
    return;
  }
  const isCustom = child.tag.includes("-"); // such an element draws its own children
  if (!isCustom) renderChildren(node, child.children);
  const before = node.described ?? {};
  node.described = child.props;
  for (const name of Object.keys({ ...before, ...child.props })) {
    const value = child.props[name];
    if (PROPERTIES.test(name)) {
      if (node[name] !== value) node[name] = value;
    } else if (name === "style") {
      Object.entries(value).forEach((entry) => node.style.setProperty(...entry));
    } else if (name !== "key" && value !== before[name]) {
      if (value == null) node.removeAttribute(name);
      else node.setAttribute(name, value);
    }
  }
}
