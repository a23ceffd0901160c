// A line for each trial, across an axis for each param and a last one for the objective.
//
// Plotly's own `parcoords` needs WebGL and `eval`, which the Content-Security-Policy forbids. These are plain lines.

import * as format from "../format.js";
import { label, literal, seriesColour, themed } from "./charts.js";
import { axisFor, labelledPlaces } from "./sweep-axes.js";

const PIXELS_AN_AXIS = 130;
const MAX_LABELS = 8;
/** The better a trial ranks, the stronger its line. */
const OPACITIES = [0.85, 0.45, 0.25, 0.12];

/** `trials` are ranked, best first. */
export function parallelCoordinates(sweep, names, trials) {
  const param = (name) => (trial) => (Object.hasOwn(trial.params, name) ? trial.params[name] : undefined);
  const axes = [
    ...names.map((name) => upright(name, axisFor(sweep, name, trials), param(name), trials)),
    upright(sweep.objective.metric, { place: (value) => value }, (trial) => trial.value, trials),
  ];
  const bands = Map.groupBy(trials.slice(1), (_, rank) => Math.floor((rank / trials.length) * OPACITIES.length));
  const plot = () => ({
    data: [
      ...[...bands].reverse().map(([band, own]) => lines(axes, own, seriesColour(0), 1.2, OPACITIES[band])),
      lines(axes, [trials[0]], seriesColour(1), 2.4, 1),
    ],
    layout: layoutOf(axes),
  });
  return { title: "Parallel coordinates", minWidth: axes.length * PIXELS_AN_AXIS, plot };
}

/** An axis on which each value has a height from 0 to 1. */
function upright(name, { type, place, choices }, valueOf, trials) {
  const [scale, unscale] = type === "log" ? [Math.log, Math.exp] : [Number, Number];
  const places = trials.map(valueOf).filter((value) => value !== undefined).map(place);
  const ends = [Math.min(...places), Math.max(...places)];
  const [low, high] = ends.map(scale);
  const heightAt = (at) => (low === high ? 0.5 : (scale(at) - low) / (high - low));
  const middle = unscale((low + high) / 2);
  const rounded = places.every(Number.isInteger) ? Math.round(middle) : Number(middle.toPrecision(2));
  const marked = choices ? labelledPlaces(choices, MAX_LABELS) : [...new Set(ends)];
  if (!choices && Math.abs(heightAt(rounded) - 0.5) < 0.3 && low !== high) marked.push(rounded);
  const marks = marked.map((at) => ({ height: heightAt(at), text: choices?.[at] ?? format.number(at) }));
  return { name, valueOf, heightOf: (value) => heightAt(place(value)), marks };
}

function lines(axes, trials, color, width, opacity) {
  const crossing = (trial, { name, valueOf, heightOf }, x) => {
    const value = valueOf(trial);
    if (value === undefined) return [];
    const text = `trial ${trial.number}<br>${label(name)}: ${label(format.param(value), 60)}`;
    return { x, y: heightOf(value), text };
  };
  const gap = { x: null, y: null, text: "" };
  const points = trials.flatMap((trial) => [...axes.flatMap((axis, x) => crossing(trial, axis, x)), gap]);
  const [x, y, text] = ["x", "y", "text"].map((field) => points.map((point) => point[field]));
  return { x, y, text, mode: "lines", line: { color, width }, opacity, hovertemplate: "%{text}<extra></extra>" };
}

function layoutOf(axes) {
  const look = { showarrow: false, xanchor: "left", xshift: 2, bgcolor: themed("surface"), opacity: 0.9 };
  const mark = (x, { height, text }) => ({ ...look, x, y: height, text: label(text), hovertext: literal(text) });
  return {
    margin: { l: 8, r: 8, t: 28, b: 8 },
    annotations: axes.flatMap((axis, x) => axis.marks.map((each) => mark(x, each))),
    xaxis: {
      side: "top",
      range: [-0.45, axes.length - 0.45],
      tickvals: [...axes.keys()],
      ticktext: axes.map((axis) => label(axis.name)),
      tickangle: 0,
      tickfont: { color: themed("text") },
      gridcolor: themed("muted"),
      fixedrange: true,
    },
    yaxis: { visible: false, range: [-0.05, 1.05], fixedrange: true },
  };
}
