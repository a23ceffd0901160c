import * as format from "../format.js";
import { badge, link, meter, nameOf, pairs, when } from "../parts/basics.js";
import { listing, scopeFilter, stateFilter } from "../parts/listing.js";
import { owner } from "../parts/lookups.js";

const STATES = ["running", "paused", "succeeded", "failed", "cancelled"];

export function sweepsPage(context) {
  return listing(context, {
    title: "Sweeps",
    route: "sweeps",
    ifEmpty: "You have no sweeps yet.",
    filters: [stateFilter(context.query, STATES), scopeFilter(context.query)],
    columnsFor: () => [
      { title: "Name", cell: (sweep) => link("sweeps", sweep.id, nameOf(sweep)), class: "name" },
      { title: "State", cell: (sweep) => badge(sweep.state) },
      { title: "Owner", cell: (sweep) => owner(sweep, context.me), class: "minor" },
      { title: "Algorithm", cell: (sweep) => sweep.algorithm, class: "minor" },
      { title: "Trials finished", cell: trialsFinished, class: "minor" },
      { title: "Best", cell: bestValue, class: "beneath" },
      { title: "Created", cell: (sweep) => when(sweep.created_at), class: "figure minor" },
    ],
  });
}

export function trialsFinished({ counts, max_trials: most }) {
  const finished = counts.succeeded + counts.failed + counts.cancelled;
  return most ? meter(finished, most, `${format.count(finished)} of ${format.count(most)}`) : format.count(finished);
}

export const bestValue = ({ best, objective }) => best && pairs({ [objective.metric]: best.value }, format.number);
