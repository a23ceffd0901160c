// How a sweep's objective went from trial to trial, and against each param.

import * as format from "../format.js";
import { literal, seriesColour } from "./charts.js";

const MAX_MARKERS = 2000;
const MAX_PARAMS = 11;

/** `ranked` holds the trials that succeeded with a value, best first. */
export function sweepPlots(sweep, ranked) {
  if (!ranked.length) return [];
  const stride = Math.ceil(ranked.length / MAX_MARKERS);
  const drawn = ranked.filter((_, place) => place % stride === 0);
  const note = stride > 1 ? `1 in ${stride} trials` : "";
  const { metric } = sweep.objective;
  const names = [...new Set(drawn.flatMap((trial) => Object.keys(trial.params)))].slice(0, MAX_PARAMS);
  const progress = () => ({ data: [bestSoFar(ranked), markers(drawn, (trial) => trial.number, ranked[0])] });
  return [
    { title: `${metric} by trial, and the best so far`, note, plot: progress },
    ...names.map((name) => ({ title: `${metric} by ${name}`, note, plot: () => byParam(sweep, name, drawn) })),
  ];
}

function byParam(sweep, name, drawn) {
  const trials = drawn.filter((trial) => Object.hasOwn(trial.params, name));
  const kind = sweep.space?.[name]?.type;
  const isNumeric = kind !== "choice" && trials.every((trial) => typeof trial.params[name] === "number");
  const x = ({ params }) => (isNumeric ? params[name] : literal(format.exact(params[name])));
  const type = isNumeric ? (kind === "loguniform" ? "log" : "linear") : "category";
  const categoryarray = [...new Set(trials.map(x))].sort(new Intl.Collator("en", { numeric: true }).compare);
  const xaxis = { type, exponentformat: "e", ...(isNumeric ? {} : { categoryarray }) };
  return { data: [markers(trials, x, drawn[0])], layout: { xaxis } };
}

function markers(trials, x, best) {
  const bestLast = trials.toReversed();
  const [ordinary, outstanding] = [0, 1].map(seriesColour);
  return {
    x: bestLast.map(x),
    y: bestLast.map((trial) => trial.value),
    customdata: bestLast.map((trial) => trial.number),
    mode: "markers",
    marker: {
      color: bestLast.map((trial) => (trial === best ? outstanding : ordinary)),
      size: bestLast.map((trial) => (trial === best ? 10 : 7)),
      line: { width: 0 },
      opacity: 0.8,
    },
    hovertemplate: "trial %{customdata}: <b>%{y:.5~g}</b><extra></extra>",
  };
}

function bestSoFar(ranked) {
  // A trial set a record if it came before every better one.
  const records = [];
  for (const trial of ranked) if (!records.length || trial.number < records[0].number) records.unshift(trial);
  const last = ranked.reduce((most, trial) => Math.max(most, trial.number), 0);
  return {
    x: [...records.map((trial) => trial.number), last],
    y: [...records.map((trial) => trial.value), ranked[0].value],
    mode: "lines",
    line: { shape: "hv", color: seriesColour(1), width: 1.6 },
    hoverinfo: "skip",
  };
}
