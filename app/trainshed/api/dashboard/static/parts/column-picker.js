// Lets the user choose a table's columns, and remembers the choice in this browser.

import { h, patch } from "../dom.js";

/**
 * `groups` maps each group's name to whether its columns show at first. `choose` takes columns and returns those
 * to show. Only one that has a `group` can be turned off.
 */
export function columnPicker(tableName, groups, onchange) {
  const storageKey = `trainshed.columns.${tableName}`;
  // For each group, whether to show its columns, and the titles of the exceptions.
  const chosen = JSON.parse(localStorage.getItem(storageKey)) ?? {};
  const choiceIn = (group) => chosen[group] ?? { all: groups[group], except: [] };
  const isOn = ({ group, title }) => !group || choiceIn(group).all !== choiceIn(group).except.includes(title);
  const menu = h("div", { class: "menu" });
  const summary = h("summary", { class: "button" }, "Columns");
  const element = h("details", { class: "picker" }, summary, menu);
  element.onkeydown = ({ key }) => {
    if (key !== "Escape") return;
    element.open = false;
    summary.focus();
  };

  function keep(group, choice) {
    chosen[group] = choice;
    localStorage.setItem(storageKey, JSON.stringify(chosen));
    onchange();
  }

  function toggle({ group, title }) {
    const { all, except } = choiceIn(group);
    keep(group, { all, except: except.includes(title) ? except.filter((each) => each !== title) : [...except, title] });
  }

  function fieldset(group, columns) {
    const box = (label, checked, onchange) =>
      h("label", { "data-key": label }, h("input", { type: "checkbox", checked, onchange }), label);
    const allAreOn = columns.every(isOn);
    return h(
      "fieldset",
      { "data-key": group },
      h("legend", {}, box(group, allAreOn, () => keep(group, { all: !allAreOn, except: [] }))),
      columns.map((column) => box(column.title, isOn(column), () => toggle(column))),
    );
  }

  function choose(columns) {
    const offered = Map.groupBy(columns.filter((column) => column.group), (column) => column.group);
    patch(menu, [...offered].map(([group, own]) => fieldset(group, own)));
    return columns.filter(isOn);
  }
  return { element, choose };
}

document.addEventListener("click", (event) => {
  for (const picker of document.querySelectorAll(".picker[open]")) picker.open = event.composedPath().includes(picker);
});
