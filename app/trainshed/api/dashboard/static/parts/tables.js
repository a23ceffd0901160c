// Tables, which never draw more rows than were asked for.

import { h, patch } from "../dom.js";
import * as format from "../format.js";
import { empty } from "./basics.js";

const ROWS_AT_A_TIME = 25;

/**
 * A column is {title, cell(item, index), class?, head?, order?}, where `head` is drawn in place of the title.
 * In a narrow window, the class `minor` hides a column, and `beneath` gives it a line of its own under the row.
 */
export function table(columns, items, { key = (item) => item.id, ifEmpty = "Nothing yet." } = {}) {
  if (!items.length) return empty(ifEmpty);
  const shared = (column) => ({ class: column.class, "data-key": `${column.group} ${column.title}` });
  const head = columns.map((column) =>
    h("th", { ...shared(column), scope: "col", "aria-sort": column.order }, column.head ?? column.title),
  );
  const row = (item, index) =>
    h("tr", { "data-key": key(item) }, columns.map((column) => h("td", shared(column), column.cell(item, index))));
  const grid = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, items.map(row)));
  return h("div", { class: "scrolls" }, grid);
}

/** A table of the first rows, with a button for more. */
export function growingTable(options) {
  const element = h("div");
  let shown = ROWS_AT_A_TIME;

  function show(columns, items) {
    function onclick() {
      shown *= 2;
      show(columns, items);
    }
    const tally = h("span", { class: "muted" }, `${format.count(shown)} of ${format.count(items.length)}`);
    const more = items.length > shown && h("footer", {}, tally, h("button", { onclick }, "Show more"));
    patch(element, table(columns, items.slice(0, shown), options), more);
  }
  return { element, show };
}
