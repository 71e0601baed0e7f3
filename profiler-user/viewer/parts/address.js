// The state of the page, which is kept in the address after its `#`. A control only changes the address, and the page
// is then drawn from the address. So a link, a reload and Back all restore the view.

import { element } from "./dom.js";

/** A gesture writes the history at most this often, since browsers refuse a page that writes it much more often. */
const PAUSE_MILLISECONDS = 100;

/** An empty value removes its key. @typedef {Record<string, string>} Entries */

/** @param {URLSearchParams} entries */
function spell(entries) {
  return `#${entries}`.replaceAll("%2F", "/").replaceAll("%2C", ",");
}

class Address {
  entries = new URLSearchParams(location.hash.slice(1));
  /** The gesture that made the last change, if any did. */
  gesture = "";
  /** The timer of a write of the history that is still to be made, or 0. */
  pendingWrite = 0;
  redraw = () => {};

  /** @param {() => void} redraw draws the page, now and after each change */
  start(redraw) {
    this.redraw = redraw;
    addEventListener("popstate", () => {
      this.cancelPendingWrite();
      this.entries = new URLSearchParams(location.hash.slice(1));
      this.gesture = "";
      redraw();
    });
    redraw();
  }

  /** @param {string} key */
  get(key) {
    return this.entries.get(key) ?? "";
  }

  /**
   * Returns `undefined` if the key is missing or is not a finite number.
   * @param {string} key
   */
  number(key) {
    const number = parseFloat(this.get(key));
    return Number.isFinite(number) ? number : undefined;
  }

  /** @param {string} key */
  list(key) {
    return this.get(key).split(",").filter(Boolean);
  }

  /**
   * Returns the key's list without `item` if it has the item, and else with it.
   * @param {string} key
   * @param {string} item
   */
  toggled(key, item) {
    const items = new Set(this.list(key));
    if (items.has(item)) items.delete(item);
    else items.add(item);
    return [...items].join();
  }

  /**
   * Returns the entries as they would be after a change.
   * @param {Entries} change
   */
  changed(change) {
    const all = Object.entries({ ...Object.fromEntries(this.entries), ...change });
    return new URLSearchParams(all.filter(([, value]) => value));
  }

  /**
   * @param {Entries} change
   * @param {string} gesture names an action such as typing, whose changes in a row are one step for Back
   */
  change(change, gesture = "") {
    const entries = this.changed(change);
    if (spell(entries) === spell(this.entries)) return;
    if (gesture && gesture === this.gesture) {
      this.pendingWrite ||= setTimeout(() => this.flush(), PAUSE_MILLISECONDS);
    } else {
      this.flush();
      history.pushState(null, "", spell(entries));
    }
    this.entries = entries;
    this.gesture = gesture;
    this.redraw();
  }

  flush() {
    if (this.pendingWrite) history.replaceState(null, "", spell(this.entries));
    this.cancelPendingWrite();
  }

  cancelPendingWrite() {
    clearTimeout(this.pendingWrite);
    this.pendingWrite = 0;
  }

  /**
   * Returns a link that makes a change. With a modifier key, the browser opens it as it would any link.
   * @param {Entries} change
   * @param {(Node | string)[]} children
   */
  link(change, ...children) {
    const link = Object.assign(element("a", "", ...children), { href: spell(this.changed(change)) });
    link.onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.change(change);
    };
    return link;
  }
}

export const address = new Address();
