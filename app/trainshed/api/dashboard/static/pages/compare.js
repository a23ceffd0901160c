import { get } from "../api.js";
import { h, patch } from "../dom.js";
import * as format from "../format.js";
import { isFinal, keepFresh } from "../live.js";
import { badge, card, empty, heading, link, nameOf, namesIn, notices, pairs, valueIn } from "../parts/basics.js";
import { SERIES_COLOURS } from "../parts/charts.js";
import { curves } from "../parts/curves.js";
import { table } from "../parts/tables.js";

export function comparePage({ query, signal }) {
  const ids = [...new Set(query.getAll("job"))];
  const head = h("header", {}, heading("Compare jobs"));
  if (!ids.length || ids.length > SERIES_COLOURS) {
    return h("div", { class: "page" }, head, empty(`Tick 2 to ${SERIES_COLOURS} jobs in the list to compare them.`));
  }
  const [summary, legend, values] = [h("div", { class: "summary" }), h("div"), h("div")];
  const metrics = curves(signal);
  const missing = new Set();

  async function read(id, signal) {
    try {
      return missing.has(id) ? [] : [await get(`training-jobs/${encodeURIComponent(id)}`, {}, signal)];
    } catch (error) {
      if (!error.isLasting) throw error;
      missing.add(id);
      return [];
    }
  }

  keepFresh(signal, async (signal) => {
    const jobs = (await Promise.all(ids.map((id) => read(id, signal)))).flat();
    const warnings = [...missing].map((id) => `${id} is left out: it has been deleted, or you may not see it.`);
    patch(summary, notices({ warnings }));
    patch(legend, table(legendColumns(jobs), jobs));
    patch(values, table(valueColumns(jobs), namesIn(jobs, "metrics"), { key: String, ifEmpty: "No metrics." }));
    await metrics.show(jobs);
    return jobs.every((job) => isFinal(job.state));
  });
  return h("div", { class: "page" }, head, summary, card("Jobs", legend), metrics.element, card("Last values", values));
}

const swatch = (index) => h("span", { class: "swatch", style: `background: var(--series-${index})` });

function legendColumns(jobs) {
  const isShared = ([name, value]) => jobs.every((job) => JSON.stringify(job.params[name]) === JSON.stringify(value));
  const differences = (job) => Object.fromEntries(Object.entries(job.params).filter((entry) => !isShared(entry)));
  return [
    { title: "Name", cell: (job, index) => [swatch(index), link("jobs", job.id, nameOf(job))], class: "name" },
    { title: "State", cell: (job) => badge(job.state) },
    { title: "Params that differ", cell: (job) => pairs(differences(job), format.exact), class: "beneath" },
  ];
}

function valueColumns(jobs) {
  const column = (job, index) => ({
    title: job.id,
    head: [swatch(index), nameOf(job)],
    cell: (name) => valueIn(job.metrics, name, format.number),
    class: "figure",
  });
  return [{ title: "Metric", cell: String, class: "name" }, ...jobs.map(column)];
}
