// A page that lists resources. Its filters and its cursor are in the address, so it can be linked to.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { keepFresh } from "../live.js";
import { currentPlace, href } from "../places.js";
import { heading, select } from "./basics.js";
import { table } from "./tables.js";

const PAGE_SIZE = 50;

export function listing({ query, signal }, { title, route, columns, ifEmpty, filters = [], actions }) {
  const { section = "jobs" } = currentPlace();
  const firstPage = [...query].filter(([name]) => name !== "cursor");
  const rows = h("section", { class: "card", "aria-label": title });

  keepFresh(signal, async (signal) => {
    const { items, next_cursor: next } = await get(route, [...query, ["limit", PAGE_SIZE]], signal);
    const turns = [
      query.has("cursor") && h("a", { class: "button", href: href(section, firstPage) }, "First page"),
      next && h("a", { class: "button", href: href(section, [...firstPage, ["cursor", next]]) }, "Next page"),
    ];
    const list = table(columns, items, { ifEmpty: firstPage.length ? "Nothing matches these filters." : ifEmpty });
    patch(rows, list, turns.some(Boolean) && h("footer", {}, turns));
  });

  function apply(event) {
    event.preventDefault();
    const fields = new FormData(event.currentTarget);
    const kept = firstPage.filter(([name]) => !fields.has(name));
    location.hash = href(section, [...kept, ...[...fields].filter(([, value]) => value)]);
  }
  const clear = firstPage.length > 0 && h("a", { href: href(section) }, "Clear filters");
  const form = h("form", { class: "tools", role: "search", onchange: apply, onsubmit: apply }, filters, clear);
  return h("div", { class: "page" }, h("header", {}, heading(title, { actions })), filters.length > 0 && form, rows);
}

export function choiceFilter(query, name, label, options) {
  const chosen = query.get(name) ?? "";
  const offered = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  return select(label, offered, chosen, { name, id: `filter-${name}` });
}

export function textFilter(query, name, label) {
  const value = query.get(name);
  return h("input", { type: "search", name, id: `filter-${name}`, value, placeholder: label, "aria-label": label });
}

export const scopeFilter = (query) => choiceFilter(query, "scope", "Owner", [["", "Mine"], ["all", "Everyone's"]]);
export const stateFilter = (query, states) =>
  choiceFilter(query, "state", "State", [["", "Any state"], ...states.map((state) => [state, state])]);
