// The whole view lives in the address. Controls change that, and the page follows it.

import { element } from "./dom.js";

/** Browsers refuse a page that writes its history much more often. */
const PAUSE_MILLISECONDS = 100;

/** An empty value removes its key. @typedef {Record<string, string>} Entries */

/** @param {URLSearchParams} entries */
function spell(entries) {
  return `#${entries}`.replaceAll("%2F", "/").replaceAll("%2C", ",");
}

class Address {
  entries = new URLSearchParams(location.hash.slice(1));
  gesture = "";
  /** The timer of a write that is due. */
  due = 0;
  follow = () => {};

  /** @param {() => void} follow */
  start(follow) {
    this.follow = follow;
    addEventListener("popstate", () => {
      clearTimeout(this.due);
      [this.entries, this.gesture, this.due] = [new URLSearchParams(location.hash.slice(1)), "", 0];
      follow();
    });
    follow();
  }

  /** @param {string} key */
  get(key) {
    return this.entries.get(key) ?? "";
  }

  /**
   * `undefined` if the key is missing, or holds anything else.
   * @param {string} key
   */
  number(key) {
    return [parseFloat(this.get(key))].find(Number.isFinite);
  }

  /** @param {string} key */
  list(key) {
    return this.get(key).split(",").filter(Boolean);
  }

  /**
   * The key's list with `item` added, or else taken out.
   * @param {string} key
   * @param {string} item
   */
  toggled(key, item) {
    const items = new Set(this.list(key));
    return [...(items.delete(item) ? items : items.add(item))].join();
  }

  /** @param {Entries} change */
  changed(change) {
    const all = Object.entries({ ...Object.fromEntries(this.entries), ...change });
    return new URLSearchParams(all.filter(([, value]) => value));
  }

  /**
   * @param {Entries} change
   * @param {string} gesture such as typing: its changes in a row are one step for Back
   */
  change(change, gesture = "") {
    const entries = this.changed(change);
    if (spell(entries) === spell(this.entries)) return;
    if (gesture && gesture === this.gesture) {
      this.due ||= setTimeout(() => this.flush(), PAUSE_MILLISECONDS);
    } else {
      this.flush();
      history.pushState(null, "", spell(entries));
    }
    [this.entries, this.gesture] = [entries, gesture];
    this.follow();
  }

  flush() {
    if (this.due) history.replaceState(null, "", spell(this.entries));
    clearTimeout(this.due);
    this.due = 0;
  }

  /**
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
