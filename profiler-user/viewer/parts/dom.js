// Helpers for making and updating elements. A string only ever becomes a text node, so a profile's text stays text.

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
 * @param {string} tag the name of an SVG element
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

/** @param {string} id the id of an input or a menu */
export function field(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * Sets an element's text, and hides the element if the text is empty.
 * @param {string} id
 * @param {string} text
 */
export function say(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

/**
 * Sets an element's text, and repeats it in a tooltip in case the element is too narrow.
 * @param {string} id
 * @param {string} text
 */
export function setTextAndTip(id, text) {
  byId(id).textContent = text;
  byId(id).title = text;
}

/**
 * Replaces an element's children. If one of its controls had the focus, the control in the same position gets it.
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
 * Runs the action for a key, unless the key was pressed with Ctrl, Meta or Alt.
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
 * Fills `host` with buttons that have a roving tabindex: together they are one stop for Tab.
 * The arrow keys move among them.
 * @param {HTMLElement} host
 * @param {HTMLElement[]} buttons
 * @param {number} stop the index of the button that Tab reaches, or -1 for the first
 */
export function rove(host, buttons, stop) {
  for (const [index, button] of buttons.entries()) {
    const previous = () => buttons[index - 1]?.focus();
    const next = () => buttons[index + 1]?.focus();
    button.tabIndex = index === Math.max(stop, 0) ? 0 : -1;
    button.onkeydown = (event) => dispatch(event, { ArrowLeft: previous, ArrowUp: previous, ArrowRight: next, ArrowDown: next });
  }
  refill(host, buttons);
}

/**
 * Scrolls no further than it takes to show a row with one more on each side.
 * @param {HTMLElement} scroller
 * @param {number} top the top of the row, counted from under any sticky heading
 * @param {number} height the height of a row, and of that heading
 */
export function reveal(scroller, top, height) {
  const minScroll = top + 3 * height - scroller.clientHeight;
  const maxScroll = top - height;
  scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, minScroll), maxScroll);
}

/**
 * @param {number} value
 * @param {number} minimum
 * @param {number} maximum
 */
export function clamp(value, minimum, maximum) {
  return Math.max(minimum, Math.min(value, maximum));
}
