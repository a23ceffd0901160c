import { get } from "../api.js";
import { h, patch } from "../dom.js";
import * as format from "../format.js";
import { keepFresh } from "../live.js";
import { card, facts, heading, nameOf, notices, pairs, progress } from "../parts/basics.js";
import { chartGrid, label, literal, seriesColour } from "../parts/charts.js";
import { growingTable } from "../parts/tables.js";
import { href } from "../places.js";

const MAX_BARS = 40;

export function datasetPage({ id, signal }) {
  const [head, summary] = [h("header"), h("div", { class: "summary" })];
  const chart = chartGrid(signal);
  const rows = growingTable({ key: (row) => row.number });
  const labels = card("Labels", [chart.element, rows.element]);
  labels.hidden = true;

  keepFresh(signal, async (signal) => {
    const dataset = await get(`datasets/${id}`, {}, signal);
    const actions = h("a", { class: "button", href: href("jobs", { dataset_id: id, scope: "all" }) }, "Its jobs");
    patch(head, heading(nameOf(dataset), { state: dataset.state, subtitle: dataset.name && id, actions }));
    patch(summary, notices(dataset), factsOf(dataset));
    if (dataset.labels.length) {
      const splits = Object.keys(dataset.label_counts);
      const counted = countsByLabel(dataset);
      labels.hidden = false;
      rows.show(columnsFor(splits), counted);
      await chart.show([bars(splits, counted)]);
    }
    return dataset.state !== "pending";
  });
  return h("div", { class: "page" }, head, summary, labels);
}

function factsOf(dataset) {
  const shape = dataset.image_shape;
  return facts([
    ["Format", dataset.format],
    ["Progress", dataset.state === "pending" && progress(dataset.progress)],
    ["Splits", dataset.state === "ready" && pairs(dataset.counts, format.count)],
    ["Labels", dataset.labels.length > 0 && format.count(dataset.labels.length)],
    ["Images", shape && `${shape.width} × ${shape.height}, ${shape.color ? "colour" : "grey"}`],
    ["Created", format.moment(dataset.created_at)],
  ]);
}

function countsByLabel({ labels, label_counts: bySplit }) {
  return labels.map((name, number) => {
    const counts = Object.values(bySplit).map((split) => (Object.hasOwn(split, name) ? split[name] : 0));
    return { label: name, number, counts, total: counts.reduce((sum, count) => sum + count, 0) };
  });
}

function columnsFor(splits) {
  return [
    { title: "#", cell: (row) => row.number, class: "tick muted" },
    { title: "Label", cell: (row) => row.label, class: "name" },
    ...splits.map((title, index) => ({ title, cell: (row) => format.count(row.counts[index]), class: "figure" })),
    { title: "Total", cell: (row) => format.count(row.total), class: "figure" },
  ];
}

function bars(splits, counted) {
  const largest = counted.toSorted((one, other) => other.total - one.total).slice(0, MAX_BARS);
  const places = largest.map((_, place) => place);
  const bar = (split, index) => ({
    type: "bar",
    name: literal(split),
    x: places,
    y: largest.map((row) => row.counts[index]),
    hovertext: largest.map((row) => literal(`${row.label}, ${split}`)),
    hovertemplate: "%{hovertext}: <b>%{y:,}</b><extra></extra>",
    marker: { color: seriesColour(index) },
  });
  const layout = () => ({
    barmode: "stack",
    bargap: 0.35,
    showlegend: true,
    legend: { orientation: "h", traceorder: "normal", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    xaxis: { tickvals: places, ticktext: largest.map((row) => label(row.label)), showgrid: false },
  });
  return {
    title: "Images by label",
    note: counted.length > MAX_BARS ? `the ${MAX_BARS} largest` : "",
    plot: () => ({ data: splits.map(bar), layout: layout() }),
  };
}
