// The boxes that pick jobs from the list, and the button that compares them.

import { h, patch } from "../dom.js";
import { compareHref, currentPlace } from "../places.js";
import { nameOf } from "./basics.js";
import { SERIES_COLOURS } from "./charts.js";

// These outlive a page, so that ticks last through sorting and from one page of a list to the next.
const ticked = new Set();
let tickedUnder = null;

export function ticks({ query, signal }) {
  const filters = String([...query].filter(([name]) => name !== "cursor" && name !== "sort"));
  const element = h("div", { class: "tools" });
  signal.addEventListener("abort", () => {
    const { section = "jobs", id } = currentPlace();
    if (section !== "jobs" || id) ticked.clear();
  });

  /** Under other filters, only the ticks that can still be seen are kept. */
  function column(jobs) {
    if (tickedUnder !== filters) for (const id of ticked) if (!jobs.some((job) => job.id === id)) ticked.delete(id);
    tickedUnder = filters;
    draw();
    return { title: "Compare", head: h("span", { class: "unseen" }, "Compare"), cell: box, class: "tick" };
  }

  function box(job) {
    function onchange({ target }) {
      ticked[target.checked ? "add" : "delete"](job.id);
      draw();
    }
    const label = `Compare ${nameOf(job)}`;
    return h("input", { type: "checkbox", checked: ticked.has(job.id), "aria-label": label, onchange });
  }

  function untick() {
    ticked.clear();
    for (const each of document.querySelectorAll(".tick input")) each.checked = false;
    draw();
  }

  function draw() {
    const disabled = ticked.size < 2 || ticked.size > SERIES_COLOURS;
    const label = disabled ? `Tick 2 to ${SERIES_COLOURS} jobs to compare` : `Compare ${ticked.size} jobs`;
    patch(
      element,
      ticked.size > 0 && h("button", { class: "quiet", onclick: untick }, `Untick ${ticked.size}`),
      h("button", { class: "primary", disabled, onclick: () => (location.hash = compareHref(ticked)) }, label),
    );
  }
  return { element, column };
}
