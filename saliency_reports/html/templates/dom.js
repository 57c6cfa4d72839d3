// DOM helpers. User text enters the page only as text nodes and attribute values.

export const getElement = (id) => document.getElementById(id);
export const readJson = (id) => JSON.parse(getElement(id).textContent);
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
export const toOptions = (values) =>
  values.map((value) => [value, value[0].toUpperCase() + value.slice(1)]);
export const selectValid = (values, value) => (values.includes(value) ? value : values[0]);

export function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Rebuild `node` only when `options` change, so that it keeps the keyboard focus. */
function setChildren(node, options, createChild) {
  const signature = JSON.stringify(options);
  if (node.signature !== signature) node.replaceChildren(...options.map(createChild));
  node.signature = signature;
}

/** Give `group` a button for each [value, text] option. It is hidden with fewer than two. */
export function renderButtons(group, options, current, onSelect) {
  setChildren(group, options, ([value, text]) =>
    createElement("button", { value, onclick: () => onSelect(value) }, text),
  );
  group.hidden = options.length < 2;
  for (const button of group.children) button.ariaPressed = button.value === current;
}

export function renderSelect(select, options, current) {
  setChildren(select, options, ([value, text]) => new Option(text, value));
  select.value = current;
}
