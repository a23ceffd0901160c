import { h } from "../dom.js";
import * as format from "../format.js";
import { badge, link, nameOf, pairs, progress, when } from "../parts/basics.js";
import { SERIES_COLOURS } from "../parts/charts.js";
import { choiceFilter, listing, scopeFilter, stateFilter, textFilter } from "../parts/listing.js";
import { compareHref, href } from "../places.js";

const STATES = ["queued", "running", "paused", "succeeded", "failed", "cancelled"];
const SORTS = [
  ["", "Newest first"],
  ["created_at", "Oldest first"],
  ["-finished_at", "Last finished"],
  ["-priority", "Highest priority"],
];

/** It outlives the page, so that jobs from different searches can be compared. */
const ticked = new Set();

export function jobsPage(context) {
  const { query } = context;
  const compare = h("button", { class: "primary", onclick: openComparison });

  function showTicked() {
    compare.disabled = ticked.size < 2 || ticked.size > SERIES_COLOURS;
    compare.textContent = compare.disabled
      ? `Tick 2 to ${SERIES_COLOURS} jobs to compare`
      : `Compare ${ticked.size} jobs`;
  }

  function tickBox(job) {
    function onchange({ target }) {
      ticked[target.checked ? "add" : "delete"](job.id);
      showTicked();
    }
    const label = `Compare ${nameOf(job)}`;
    return h("input", { type: "checkbox", checked: ticked.has(job.id), "aria-label": label, onchange });
  }

  showTicked();
  return listing(context, {
    title: "Jobs",
    route: "training-jobs",
    ifEmpty: "You have no jobs yet. Start one with “trainshed run”.",
    actions: compare,
    filters: [
      stateFilter(query, STATES),
      textFilter(query, "name", "Exact name"),
      textFilter(query, "tag", "Tag"),
      query.has("sweep_id") && textFilter(query, "sweep_id", "Sweep id"),
      query.has("dataset_id") && textFilter(query, "dataset_id", "Dataset id"),
      scopeFilter(query),
      choiceFilter(query, "sort", "Order", SORTS),
    ],
    columns: [
      { title: h("span", { class: "unseen" }, "Compare"), cell: tickBox, class: "tick" },
      { title: "Name", cell: (job) => [link("jobs", job.id, nameOf(job)), tags(job.tags.slice(0, 3))], class: "name" },
      { title: "State", cell: (job) => badge(job.state) },
      { title: "Progress", cell: status, class: "minor" },
      { title: "Metrics", cell: (job) => pairs(job.metrics, format.number), class: "minor" },
      { title: "Duration", cell: (job) => format.duration(job.started_at, job.finished_at), class: "figure minor" },
      { title: "Created", cell: (job) => when(job.created_at), class: "figure" },
    ],
  });
}

export const tags = (names) => names.map((tag) => h("a", { class: "tag", href: href("jobs", { tag }) }, tag));

function status({ state, phase, reason, progress: done }) {
  if (state === "running") return progress(done) ?? phase;
  return reason ? h("code", { class: "muted", title: reason.message }, reason.code) : progress(done);
}

function openComparison() {
  location.hash = compareHref(ticked);
  ticked.clear();
}
