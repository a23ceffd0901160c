// A job's log: its last lines, and then whatever it writes.

import { showAlert } from "../alerts.js";
import { download, request } from "../api.js";
import { h, patch } from "../dom.js";
import { keepFresh } from "../live.js";
import { action, card, select } from "./basics.js";
import { screen } from "./screen.js";

const STREAMS = ["stdout", "stderr"];
const TAIL_LINES = 2000;
/** Beyond this a connection starts afresh at the tail, which skips what a flood has piled up. */
const MAX_CHARACTERS_A_CONNECTION = 16_000_000;

export function log(jobId, signal) {
  const output = screen("Output");
  const choices = h("div", { class: "tools" });
  const chosen = { stream: null, attempt: null, rank: 0 };
  const shownStream = () => chosen.stream ?? "stdout";
  const path = (stream = shownStream()) => `training-jobs/${jobId}/logs/${stream}`;
  const query = () => ({ attempt: chosen.attempt ?? Math.max(job.attempt, 1), rank: chosen.rank });
  let job, followed;
  let following = new AbortController();

  async function show(latest) {
    job = latest;
    if (!chosen.stream) await guessStream();
    patch(choices, controls());
    const wanted = JSON.stringify([path(), query()]);
    if (wanted === followed) return;
    following.abort();
    [followed, following] = [wanted, new AbortController()];
    keepFresh(AbortSignal.any([signal, following.signal]), follow);
  }

  /** Some trainers write only to stderr, and that is also where a failure is explained. */
  async function guessStream() {
    const endOf = (stream) => request(path(stream), { query: { tail: 0 }, signal });
    const [hasOutput, hasErrors] = (await Promise.all(STREAMS.map(endOf))).map(beginsLate);
    if (hasErrors && (!hasOutput || job.state === "failed")) chosen.stream ??= "stderr";
    else if (hasOutput) chosen.stream ??= "stdout";
  }

  async function follow(signal) {
    const response = await request(path(), { query: { ...query(), tail: TAIL_LINES, follow: true }, signal });
    output.clear({ beginsLate: beginsLate(response) });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let received = 0; received < MAX_CHARACTERS_A_CONNECTION; ) {
      const { done, value } = await reader.read();
      if (done) return true;
      output.write(value);
      received += value.length;
    }
    return false;
  }

  function choose(change) {
    Object.assign(chosen, change);
    show(job).catch(showAlert);
  }

  function controls() {
    const attempts = [["", "Latest attempt"], ...numbered("Attempt", 1, job.attempt)];
    const save = () => download(path(), { query: query(), name: `${jobId}-${shownStream()}.log` });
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
const beginsLate = (response) => response.headers.get("Log-Offset") !== "0";
