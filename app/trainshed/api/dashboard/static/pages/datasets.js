import * as format from "../format.js";
import { badge, link, nameOf, pairs, when } from "../parts/basics.js";
import { listing, scopeFilter } from "../parts/listing.js";
import { owner } from "../parts/lookups.js";

export function datasetsPage(context) {
  return listing(context, {
    title: "Datasets",
    route: "datasets",
    ifEmpty: "You have no datasets yet.",
    filters: [scopeFilter(context.query)],
    columnsFor: () => [
      { title: "Name", cell: (dataset) => link("datasets", dataset.id, nameOf(dataset)), class: "name" },
      { title: "State", cell: (dataset) => badge(dataset.state) },
      { title: "Owner", cell: (dataset) => owner(dataset, context.me), class: "minor" },
      { title: "Format", cell: (dataset) => dataset.format, class: "minor" },
      { title: "Splits", cell: (dataset) => pairs(dataset.counts, format.count), class: "minor" },
      { title: "Labels", cell: (dataset) => dataset.labels.length || format.NONE, class: "figure minor" },
      { title: "Created", cell: (dataset) => when(dataset.created_at), class: "figure" },
    ],
  });
}
