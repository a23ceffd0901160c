// A job's log: its last lines, and then whatever it writes.

import { h, patch } from "../dom.js";
import { download } from "../downloads.js";
import { keepFresh } from "../live.js";
import { action, card, select } from "./basics.js";
import { follower, usefulStream } from "./log-reading.js";
import { screen } from "./screen.js";

const STREAMS = ["stdout", "stderr"];

export function log(jobId, signal) {
  const output = screen("Output");
  const choices = h("div", { class: "tools" });
  const chosen = { stream: null, attempt: null, rank: null };
  const shownStream = () => chosen.stream ?? suggested.stream;
  const logOf = (stream) => ({
    path: `training-jobs/${jobId}/logs/${stream}`,
    query: { attempt: chosen.attempt ?? Math.max(job.attempt, 1), rank: chosen.rank ?? 0 },
  });
  let job, suggested, followed;
  let following = new AbortController();

  async function show(latest, round) {
    job = latest;
    const hasFailed = job.state === "failed";
    if (!chosen.stream && (!suggested || suggested.isGuess || suggested.hasFailed !== hasFailed)) {
      suggested = { ...(await usefulStream(job, logOf, round)), hasFailed };
    }
    draw();
  }

  function draw() {
    patch(choices, controls());
    const wanted = logOf(shownStream());
    if (JSON.stringify(wanted) === followed) return;
    following.abort();
    [followed, following] = [JSON.stringify(wanted), new AbortController()];
    keepFresh(AbortSignal.any([signal, following.signal]), follower(wanted, output));
  }

  function choose(change) {
    Object.assign(chosen, change);
    draw();
  }

  function save() {
    const { path, query } = logOf(shownStream());
    const parts = [job.attempt > 1 && `attempt${query.attempt}`, job.nodes > 1 && `rank${query.rank}`, shownStream()];
    return download(job, path, { query, name: `${parts.filter(Boolean).join("-")}.log` });
  }

  function controls() {
    const attempts = [["", "Latest attempt"], ...numbered("Attempt", 1, job.attempt)];
    const picker = (label, options, field) =>
      select(label, options, chosen[field] ?? "", {
        "data-key": field,
        onchange: ({ target }) => choose({ [field]: target.value || null }),
      });
    const tab = (stream) =>
      h("button", { "aria-pressed": String(stream === shownStream()), onclick: () => choose({ stream }) }, stream);
    return [
      h("div", { class: "segments" }, STREAMS.map(tab)),
      job.attempt > 1 && picker("Attempt", attempts, "attempt"),
      job.nodes > 1 && picker("Rank", numbered("Rank", 0, job.nodes), "rank"),
      action("Download", save),
    ];
  }

  return { element: card("Log", output.element, choices), show };
}

const numbered = (noun, first, length) => Array.from({ length }, (_, n) => [first + n, `${noun} ${first + n}`]);
