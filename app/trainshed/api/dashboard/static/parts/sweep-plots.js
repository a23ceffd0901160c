// How a sweep's objective went from trial to trial, and against each param.

import * as format from "../format.js";
import { label, seriesColour } from "./charts.js";
import { parallelCoordinates } from "./parallel-coordinates.js";
import { axisFor, labelledPlaces } from "./sweep-axes.js";

const MAX_MARKERS = 2000;
const MAX_PARAMS = 11;
const MAX_LABELS = 12;

/** `ranked` holds the trials that succeeded with a value, best first. */
export function sweepPlots(sweep, ranked) {
  if (!ranked.length) return [];
  const stride = Math.ceil(ranked.length / MAX_MARKERS);
  const drawn = ranked.filter((_, place) => place % stride === 0);
  const note = stride > 1 ? `1 in ${stride} trials` : "";
  const { metric } = sweep.objective;
  const names = [...new Set(drawn.flatMap((trial) => Object.keys(trial.params)))];
  const progress = () => ({ data: [bestSoFar(ranked), markers(drawn, (trial) => trial.number, ranked[0])] });
  const against = (name) => ({ title: `${metric} by ${name}`, note, plot: () => byParam(sweep, name, drawn) });
  return [
    ...(names.length > 1 ? [{ ...parallelCoordinates(sweep, names, drawn), note }] : []),
    { title: `${metric} by trial, and the best so far`, note, plot: progress },
    ...names.slice(0, MAX_PARAMS).map(against),
  ];
}

function byParam(sweep, name, drawn) {
  const trials = drawn.filter((trial) => Object.hasOwn(trial.params, name));
  const { type, place, choices } = axisFor(sweep, name, trials);
  const xaxis = { type, exponentformat: "e" };
  if (choices) {
    xaxis.tickvals = labelledPlaces(choices, MAX_LABELS);
    xaxis.ticktext = xaxis.tickvals.map((at) => label(choices[at]));
    xaxis.range = [-0.5, choices.length - 0.5];
  }
  const detail = (trial) => `<br>${label(format.param(trial.params[name]), 60)}`;
  return { data: [markers(trials, (trial) => place(trial.params[name]), drawn[0], detail)], layout: { xaxis } };
}

function markers(trials, x, best, detail = () => "") {
  const bestLast = trials.toReversed();
  const [ordinary, outstanding] = [0, 1].map(seriesColour);
  return {
    x: bestLast.map(x),
    y: bestLast.map((trial) => trial.value),
    text: bestLast.map((trial) => `trial ${trial.number}: <b>${format.number(trial.value)}</b>${detail(trial)}`),
    mode: "markers",
    marker: {
      color: bestLast.map((trial) => (trial === best ? outstanding : ordinary)),
      size: bestLast.map((trial) => (trial === best ? 10 : 7)),
      line: { width: 0 },
      opacity: 0.8,
    },
    hovertemplate: "%{text}<extra></extra>",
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
