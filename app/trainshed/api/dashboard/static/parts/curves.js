// A chart for each metric, with a curve for each attempt of each job.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import * as format from "../format.js";
import { attempt } from "../live.js";
import { card, empty, nameOf, namesIn } from "./basics.js";
import { chartGrid, literal, seriesColour } from "./charts.js";

const MAX_CHARTS = 12;
const POINTS_A_CURVE = 1000;
const FEW_POINTS = 30;

export function curves(signal) {
  const grid = chartGrid(signal);
  const remark = h("div");
  const redraw = () => attempt(() => show(jobs));
  const search = h("input", { type: "search", placeholder: "Find a metric", "aria-label": "Find a metric" });
  const logScale = h("input", { type: "checkbox" });
  search.oninput = logScale.onchange = redraw;
  const tools = h("div", { class: "tools" }, search, h("label", {}, logScale, "Log scale"));
  const fetched = new Map();
  let jobs = [];
  let latestRound = 0;

  async function pointsOf(job, name) {
    if (!Object.hasOwn(job.metrics, name)) return [];
    const key = `${job.id} ${name}`;
    const known = fetched.get(key);
    if (known && (known.job === job || (known.job.version === job.version && job.state !== "running"))) {
      return known.points;
    }
    const query = { name, thin: true, limit: POINTS_A_CURVE };
    const { items: points } = await get(`training-jobs/${job.id}/metrics`, query, signal);
    fetched.set(key, { job, points });
    return points;
  }

  async function chartOf(name, jobs) {
    const points = await Promise.all(jobs.map((job) => pointsOf(job, name)));
    const type = logScale.checked ? "log" : "linear";
    return {
      title: name,
      note: jobs.length === 1 ? format.number(jobs[0].metrics[name]) : "",
      plot: () => ({
        data: jobs.flatMap((job, index) => traces(job, points[index], seriesColour(index))),
        layout: { xaxis: { type: "linear" }, yaxis: { type, uirevision: type } },
      }),
    };
  }

  async function show(latest) {
    const round = ++latestRound;
    jobs = latest;
    const all = namesIn(jobs, "metrics");
    const names = all.filter((name) => name.toLowerCase().includes(search.value.toLowerCase()));
    const charts = await Promise.all(names.slice(0, MAX_CHARTS).map((name) => chartOf(name, latest)));
    if (round !== latestRound) return;
    tools.hidden = !all.length;
    patch(remark, remarkOn(all.length, names.length));
    await grid.show(charts);
  }

  return { element: card("Metrics", [grid.element, remark], tools), show };
}

function remarkOn(reported, matching) {
  if (!reported) return empty("No metrics. A program reports them with lines like “metrics: step=3 loss=0.25”.");
  if (!matching) return empty("No metric has such a name.");
  return matching > MAX_CHARTS && empty(`These are ${MAX_CHARTS} of ${matching} metrics. Find the others by name.`);
}

/** An attempt may go back to an earlier step, so each has its own line, and all but the last are faint. */
function traces(job, points, color) {
  const title = (number) => (job.attempt > 1 ? `${nameOf(job)}, attempt ${number}` : nameOf(job));
  return [...Map.groupBy(points, (point) => point.attempt)].map(([number, own]) => ({
    x: own.map((point) => point.step),
    y: own.map((point) => point.value),
    text: own.map((point) => format.number(point.value)),
    mode: own.length < FEW_POINTS ? "lines+markers" : "lines",
    line: { color, width: 1.6 },
    marker: { size: 5 },
    opacity: number === points.at(-1).attempt ? 1 : 0.45,
    hovertemplate: `${literal(title(number))}<br>step %{x:,}: <b>%{text}</b><extra></extra>`,
  }));
}
