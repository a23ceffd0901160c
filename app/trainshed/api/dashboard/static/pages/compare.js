import { get } from "../api.js";
import { h, patch } from "../dom.js";
import * as format from "../format.js";
import { isFinal, keepFresh } from "../live.js";
import { badge, card, empty, heading, link, nameOf, pairs } from "../parts/basics.js";
import { SERIES_COLOURS } from "../parts/charts.js";
import { curves } from "../parts/curves.js";
import { table } from "../parts/tables.js";

const MAX_METRIC_COLUMNS = 4;
const MAX_PARAMS = 8;

export function comparePage({ query, signal }) {
  const ids = [...new Set(query.getAll("job"))];
  const head = h("header", {}, heading("Compare jobs"));
  if (!ids.length || ids.length > SERIES_COLOURS) {
    return h("div", { class: "page" }, head, empty(`Tick 2 to ${SERIES_COLOURS} jobs in the list to compare them.`));
  }
  const legend = h("div");
  const metrics = curves(signal);

  keepFresh(signal, async (signal) => {
    const jobs = await Promise.all(ids.map((id) => get(`training-jobs/${encodeURIComponent(id)}`, {}, signal)));
    patch(legend, table(columnsFor(jobs), jobs));
    await metrics.show(jobs);
    return jobs.every((job) => isFinal(job.state));
  });
  return h("div", { class: "page" }, head, card("Jobs", legend), metrics.element);
}

function columnsFor(jobs) {
  const swatch = (index) => h("span", { class: "swatch", style: `background: var(--series-${index})` });
  const isShared = ([name, value]) => jobs.every((job) => JSON.stringify(job.params[name]) === JSON.stringify(value));
  const differences = (job) => Object.fromEntries(Object.entries(job.params).filter((entry) => !isShared(entry)));
  const names = [...new Set(jobs.flatMap((job) => Object.keys(job.metrics)))].sort();
  const lastValue = (name) => ({
    title: name,
    cell: (job) => (Object.hasOwn(job.metrics, name) ? format.number(job.metrics[name]) : format.NONE),
    class: "figure",
  });
  return [
    { title: "Name", cell: (job, index) => [swatch(index), link("jobs", job.id, nameOf(job))], class: "name" },
    { title: "State", cell: (job) => badge(job.state), class: "minor" },
    { title: "Params that differ", cell: (job) => pairs(differences(job), format.param, MAX_PARAMS), class: "minor" },
    ...names.slice(0, MAX_METRIC_COLUMNS).map(lastValue),
  ];
}
