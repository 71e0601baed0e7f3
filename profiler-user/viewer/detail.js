// What leads to the chosen line, and where it leads.

import { amount, byId, element, percent } from "./dom.js";

const MOST_NEIGHBOURS = 50;

/**
 * @param {import("./model.js").Model} model
 * @param {number | undefined} line
 * @param {(line: number) => void} choose
 */
export function drawDetail(model, line, choose) {
  /** @type {(title: string, costs: Map<number, number>, format: (cost: number) => string) => HTMLElement} */
  const list = (title, costs, format) => {
    const hottest = [...costs].filter(([, cost]) => cost > 0).sort((a, b) => b[1] - a[1]);
    const links = hottest.slice(0, MOST_NEIGHBOURS).map(([other, cost]) => {
      const frame = model.lines.first[other];
      const name = model.functionName(frame);
      const link = element("a", "", `${format(cost).padStart(6)}  ${model.place(frame)}  `, element("span", "quiet", model.briefName(frame)));
      return Object.assign(link, { title: name, onclick: () => choose(other) });
    });
    return element("div", "", element("h3", "", title), ...(links.length ? links : [element("p", "quiet", "None recorded")]));
  };
  if (line === undefined) return byId("detail").replaceChildren(element("p", "quiet", "This line has no cost."));
  const { callers, callees } = model.neighbours(line);
  const share = (/** @type {number} */ cost) => percent(cost, model.whole);
  const lists = [list("Called or inlined from", callers, share), list("Calls or inlines", callees, share)];
  if (model.data.edges.length) {
    /** @type {Map<number, number>} */
    const next = new Map();
    for (const [from, to, count] of model.data.edges) {
      if (model.lines.of[from] === line) next.set(model.lines.of[to], (next.get(model.lines.of[to]) ?? 0) + count);
    }
    lists[1] = list("Next line", next, (count) => amount(count, "", true));
  }
  byId("detail").replaceChildren(...lists);
}
