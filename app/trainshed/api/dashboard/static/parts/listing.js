// A page that lists resources. Its filters, order and cursor are in the address, so it can be linked to.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { keepFresh } from "../live.js";
import { currentPlace, href } from "../places.js";
import { heading, select } from "./basics.js";
import { columnPicker } from "./column-picker.js";
import { table } from "./tables.js";

const PAGE_SIZE = 50;

/**
 * `columnsFor(items)` gives the table's columns. One with a `sort` orders the list by that field when its title is
 * pressed. With `columnGroups`, the user chooses among them.
 */
export function listing({ query, signal }, { title, route, columnsFor, columnGroups, ifEmpty, filters = [], actions }) {
  const { section = "jobs" } = currentPlace();
  const firstPage = [...query].filter(([name]) => name !== "cursor");
  const unsorted = firstPage.filter(([name]) => name !== "sort");
  const rows = h("section", { class: "card", "aria-label": title });
  const picker = columnGroups && columnPicker(section, columnGroups, draw);
  let pressed = document.activeElement.id;
  let page;

  keepFresh(signal, async (signal) => {
    page = await get(route, [...query, ["limit", PAGE_SIZE]], signal);
    draw();
    // Sorting has made the page anew, and the title that was pressed is only now back.
    if (document.activeElement.matches("main")) document.getElementById(pressed)?.focus();
    pressed = null;
  });

  function draw() {
    const { items, next_cursor: next } = page;
    const turn = (label, to) => h("a", { class: "button", href: href(section, to), "data-key": label }, label);
    const turns = [
      query.has("cursor") && turn("First page", firstPage),
      next && turn("Next page", [...firstPage, ["cursor", next]]),
    ];
    const all = columnsFor(items);
    const columns = (picker?.choose(all) ?? all).map((column) => (column.sort ? sortable(column) : column));
    const list = table(columns, items, { ifEmpty: unsorted.length ? "Nothing matches these filters." : ifEmpty });
    patch(rows, list, turns.some(Boolean) && h("footer", {}, turns));
  }

  function sortable(column) {
    const order = { [column.sort]: "ascending", [`-${column.sort}`]: "descending" }[query.get("sort")];
    const next = order === "descending" ? column.sort : `-${column.sort}`;
    const attributes = { id: `sort-${column.sort}`, href: href(section, [...unsorted, ["sort", next]]) };
    return { ...column, order, head: h("a", attributes, column.title) };
  }

  function apply(event) {
    event.preventDefault();
    const fields = new FormData(event.currentTarget);
    const kept = firstPage.filter(([name]) => !fields.has(name));
    location.hash = href(section, [...kept, ...[...fields].filter(([, value]) => value)]);
  }
  const clear = firstPage.length > 0 && h("a", { href: href(section) }, "Clear filters");
  const form = h("form", { class: "tools", role: "search", onchange: apply, onsubmit: apply }, filters, clear);
  const head = h("header", {}, heading(title, { actions: [actions, picker?.element] }));
  return h("div", { class: "page" }, head, filters.length > 0 && form, rows);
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
