// Creates and patches DOM elements. Strings become text nodes only, so names cannot inject markup.

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined && value !== false) element.setAttribute(name, value);
  }
  element.append(...flattenChildren(children));
  return element;
}

const flattenChildren = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export const html = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Patches only the differences, so that a refresh preserves focus, input, selection and scroll position.
export function updateChildren(parent, ...children) {
  const newNodes = [...html("div", {}, children).childNodes];
  patchChildren(parent, newNodes);
}

function patchChildren(parent, newNodes) {
  newNodes.forEach((node, index) => {
    const oldNode = parent.childNodes[index];
    if (!oldNode) parent.append(node);
    else if (oldNode.nodeName !== node.nodeName) oldNode.replaceWith(node);
    else if (!oldNode.isEqualNode(node)) patchNode(oldNode, node);
  });
  while (parent.childNodes.length > newNodes.length) parent.lastChild.remove();
}

function patchNode(oldNode, node) {
  if (node.nodeType === Node.TEXT_NODE) {
    oldNode.data = node.data;
    return;
  }
  for (const name of oldNode.getAttributeNames()) {
    // The user sets `open` on <details>; the views never do.
    if (!node.hasAttribute(name) && name !== "open") oldNode.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (oldNode.getAttribute(name) !== value) oldNode.setAttribute(name, value);
  }
  patchChildren(oldNode, [...node.childNodes]);
}
