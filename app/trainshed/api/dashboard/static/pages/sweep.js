import { download, get } from "../api.js";
import { h, patch } from "../dom.js";
import * as format from "../format.js";
import { isFinal, keepFresh } from "../live.js";
import { action, badge, card, facts, heading, link, nameOf, notices, pairs } from "../parts/basics.js";
import { cancelButton } from "../parts/cancel.js";
import { chartGrid } from "../parts/charts.js";
import { sweepPlots } from "../parts/sweep-plots.js";
import { growingTable } from "../parts/tables.js";
import { compareHref, href } from "../places.js";
import { bestValue, trialsFinished } from "./sweeps.js";

const COMPARED = 5;
const MAX_PARAMS = 8;

export function sweepPage({ id, signal, me }) {
  const path = `sweeps/${id}`;
  const [head, summary, tools] = [h("header"), h("div", { class: "summary" }), h("div", { class: "tools" })];
  const plots = chartGrid(signal);
  const ranking = growingTable({ key: (trial) => trial.job_id, ifEmpty: "No trial has finished yet." });
  const plotsCard = card("Plots", plots.element);
  const rankingCard = card("Ranking", ranking.element, tools);
  const page = h("div", { class: "page", hidden: true }, head, summary, plotsCard, rankingCard);
  // A finished trial never changes, so each is fetched once.
  const finished = [];
  let after = {};
  let drawnCount = null;

  keepFresh(signal, async (signal) => {
    const sweep = await get(path, {}, signal);
    const actions = [
      h("a", { class: "button", href: href("jobs", { sweep_id: id, scope: "all" }) }, "Its jobs"),
      cancelButton("sweep", path, sweep, me),
    ];
    patch(head, heading(nameOf(sweep), { state: sweep.state, subtitle: sweep.name && id, actions }));
    patch(summary, notices(sweep), factsOf(sweep));
    page.hidden = false;
    for (let hasMore = true; hasMore; ) {
      const trials = await get(`${path}/trials`, { finished: true, limit: 1000, ...after }, signal);
      finished.push(...trials.items);
      [after, hasMore] = [{ cursor: trials.end_cursor }, trials.next_cursor !== null];
    }
    if (drawnCount !== finished.length) await showTrials(sweep);
    drawnCount = finished.length;
    return isFinal(sweep.state);
  });

  function showTrials(sweep) {
    const counts = (trial) => trial.state === "succeeded" && trial.value !== null;
    const sign = sweep.objective?.goal === "maximize" ? -1 : 1;
    const ranked = finished.filter(counts).sort((one, other) => sign * (one.value - other.value));
    const best = ranked.slice(0, COMPARED).map((trial) => trial.job_id);
    ranking.show(columnsFor(sweep, ranked.length), [...ranked, ...finished.filter((trial) => !counts(trial))]);
    patch(
      tools,
      best.length > 1 && h("a", { class: "button", href: compareHref(best) }, `Compare the best ${best.length}`),
      action("Download CSV", () => download(`${path}/trials.csv`)),
    );
    plotsCard.hidden = !ranked.length;
    return plots.show(sweepPlots(sweep, ranked));
  }
  return page;
}

function factsOf(sweep) {
  const { objective, best } = sweep;
  const states = Object.fromEntries(Object.entries(sweep.counts).filter(([, count]) => count));
  return facts([
    ["Algorithm", sweep.algorithm],
    ["Objective", objective && `${objective.goal} ${objective.metric}`],
    ["Trials finished", trialsFinished(sweep)],
    ["By state", Object.keys(states).length > 0 && pairs(states, format.count, Infinity)],
    ["Stopped early", sweep.stopped_early > 0 && sweep.stopped_early],
    ["Duration", format.duration(sweep.created_at, sweep.finished_at)],
    ["Best", best && link("jobs", best.job_id, bestValue(sweep))],
  ]);
}

function columnsFor({ objective }, rankedCount) {
  const name = (trial) => link("jobs", trial.job_id, trial.key ?? `Trial ${trial.number}`);
  const value = (trial) => (trial.value === null ? format.NONE : format.number(trial.value));
  return [
    { title: "#", cell: (_, index) => (index < rankedCount ? index + 1 : format.NONE), class: "tick muted" },
    { title: "Trial", cell: name, class: "name" },
    { title: "State", cell: (trial) => badge(trial.state), class: "minor" },
    { title: "Params", cell: (trial) => pairs(trial.params, format.param, MAX_PARAMS) },
    { title: "Duration", cell: (trial) => format.duration(trial.started_at, trial.finished_at), class: "figure minor" },
    ...(objective ? [{ title: objective.metric, cell: value, class: "figure" }] : []),
  ];
}
