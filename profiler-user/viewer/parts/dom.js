// Making elements. Strings only ever become text nodes.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} tag of SVG
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id of an input or a menu */
export function field(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * An element with nothing to say is hidden.
 * @param {string} id
 * @param {string} text
 */
export function say(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

/**
 * The focus stays with the control that takes the place of the one that had it.
 * @param {Element} host
 * @param {Node[]} children
 */
export function refill(host, children) {
  const controls = () => /** @type {HTMLElement[]} */ ([...host.querySelectorAll("a, button, input")]);
  const focused = controls().findIndex((control) => control === document.activeElement);
  host.replaceChildren(...children);
  if (focused >= 0) (controls()[focused] ?? controls()[0])?.focus({ preventScroll: true });
}

/**
 * Does what `actions` has for a key that was pressed alone.
 * @param {KeyboardEvent} event
 * @param {Record<string, () => unknown>} actions
 */
export function dispatch(event, actions) {
  if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  event.stopPropagation();
  actions[event.key]();
}

/**
 * Fills `host` with buttons that are one stop for Tab. The arrow keys move among them.
 * @param {HTMLElement} host
 * @param {HTMLElement[]} buttons
 * @param {number} stop the index of the one that Tab reaches
 */
export function rove(host, buttons, stop) {
  buttons.forEach((button, index) => {
    const [back, forth] = [() => buttons[index - 1]?.focus(), () => buttons[index + 1]?.focus()];
    button.tabIndex = index === Math.max(stop, 0) ? 0 : -1;
    button.onkeydown = (event) => dispatch(event, { ArrowLeft: back, ArrowUp: back, ArrowRight: forth, ArrowDown: forth });
  });
  refill(host, buttons);
}

/**
 * Scrolls no further than it takes to show a row with one more on each side.
 * @param {HTMLElement} scroller
 * @param {number} top of the row, under any sticky heading
 * @param {number} height of a row, and of that heading
 */
export function reveal(scroller, top, height) {
  scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top + 3 * height - scroller.clientHeight), top - height);
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
export function clamp(value, least, most) {
  return Math.max(least, Math.min(value, most));
}
