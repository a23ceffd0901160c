// What a job has left behind: its history and its artifacts.

import { download, get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { action, badge, card, empty } from "./basics.js";
import { growingTable } from "./tables.js";

const MAX_ROWS = 1000;

export function history(path) {
  const columns = [
    { title: "State", cell: (entry) => badge(entry.state) },
    { title: "Time", cell: (entry) => h("time", { datetime: entry.time }, format.moment(entry.time)) },
    { title: "Details", cell: (entry) => h("span", { class: "clipped" }, details(entry)), class: "minor" },
  ];
  return record("History", `${path}/history`, columns, { key: (entry) => entry.version });
}

function details({ ranks, attempt, reason }) {
  return ranks.length ? `Attempt ${attempt} on ${ranks.map((rank) => rank.worker_id).join(", ")}` : reason?.message;
}

export function artifacts(path) {
  const save = (file) => download(`${path}/artifacts/${encodeURIComponent(file.path)}`);
  const columns = [
    { title: "File", cell: (file) => action(file.path, () => save(file), { class: "link" }), class: "name" },
    { title: "Size", cell: (file) => format.bytes(file.size), class: "figure" },
  ];
  return record("Artifacts", `${path}/artifacts`, columns, { key: (file) => file.path, ifEmpty: "No files." });
}

function record(title, route, columns, options) {
  const rows = growingTable(options);
  const more = empty(`These are the first ${format.count(MAX_ROWS)}. The API and the CLI list the rest.`);
  more.hidden = true;

  async function refresh(signal) {
    const page = await get(route, { limit: MAX_ROWS }, signal);
    rows.show(columns, page.items);
    more.hidden = !page.next_cursor;
  }
  return { element: card(title, [rows.element, more]), refresh };
}
