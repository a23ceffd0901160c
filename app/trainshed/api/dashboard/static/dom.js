// Builds and updates elements. A string always becomes a text node, never markup.

const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit", "onclose"];
const SET_BY_THE_USER = ["open", "aria-busy"];

export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodesOf(children));
  return element;
}

/**
 * Gives `parent` these children, but keeps those of its elements that can stay, and with them the focus,
 * the selection and the scroll position. Elements that may change places need a `data-key`.
 */
export function patch(parent, ...children) {
  const present = new Map(keyed([...parent.childNodes]));
  const wanted = keyed(nodesOf(children)).map(([key, node]) => makeLike(present.get(key) ?? node, node));
  arrange(parent, wanted);
}

/** Makes these very nodes the children of `parent`, and moves no more of them than it must. */
export function arrange(parent, nodes) {
  const staying = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    // A node that is moved loses the focus, so the others move around it.
    if (node === next || (node.parentNode === parent && node.contains(document.activeElement))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function makeLike(old, model) {
  if (old instanceof Text) {
    if (old.data !== model.data) old.data = model.data;
  } else if (old !== model) {
    for (const name of old.getAttributeNames()) {
      if (!model.hasAttribute(name) && !SET_BY_THE_USER.includes(name)) old.removeAttribute(name);
    }
    for (const { name, value } of model.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    for (const name of HANDLERS) old[name] = model[name];
    if (old.type === "checkbox") old.checked = model.checked;
    patch(old, [...model.childNodes]);
  }
  return old;
}

/** A node is known by its place among those of its kind, so one that appears before it does not displace it. */
function keyed(nodes) {
  const counts = new Map();
  return nodes.map((node) => {
    const kind = `${node.nodeName} ${node.dataset?.key ?? node.className}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${kind} ${counts.get(kind)}`, node];
  });
}

const isShown = (value) => value !== null && value !== undefined && value !== false;
const nodesOf = (children) =>
  children.flat(Infinity).filter(isShown).map((child) => (child instanceof Node ? child : new Text(child)));
