// Builds and updates elements. A string always becomes a text node, never markup.

const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit", "onclose"];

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
  const present = new Map([...parent.childNodes].map((node, index) => [keyOf(node, index), node]));
  const wanted = nodesOf(children).map((node, index) => {
    const old = present.get(keyOf(node, index));
    return old?.nodeName === node.nodeName ? makeLike(old, node) : node;
  });
  arrange(parent, wanted);
}

/** Makes these very nodes the children of `parent`, and moves no more of them than it must. */
export function arrange(parent, nodes) {
  const staying = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function makeLike(old, model) {
  if (old instanceof Text) {
    if (old.data !== model.data) old.data = model.data;
  } else if (old !== model) {
    for (const name of old.getAttributeNames()) if (!model.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of model.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    for (const name of HANDLERS) old[name] = model[name];
    patch(old, [...model.childNodes]);
  }
  return old;
}

const isShown = (value) => value !== null && value !== undefined && value !== false;
const keyOf = (node, index) => node.dataset?.key ?? index;
const nodesOf = (children) =>
  children.flat(Infinity).filter(isShown).map((child) => (child instanceof Node ? child : new Text(child)));
