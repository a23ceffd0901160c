// Values that a document lacks, and that take another request: its owner's name, and how long a job has run.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import * as format from "../format.js";

const PENDING = Symbol();
const answers = new Map();

/** Only admins may read other users, so anyone else sees a teammate's id. */
export function owner({ user_id: id }, me) {
  if (id === me.id) return me.username;
  return me.admin ? lookedUp(id, () => get(`users/${id}`), (user) => user.username) : h("code", {}, id);
}

/** The time that a job or a trial has spent running, without its pauses and its waits between attempts. */
export function runningTime({ id, job_id: jobId = id, state, attempt, started_at: start, finished_at: end }) {
  if (!start) return format.NONE;
  const hasNeverWaited = attempt === 1 && ["running", "succeeded", "failed"].includes(state);
  if (hasNeverWaited) return format.duration([[start, end]]);
  return lookedUp(`${jobId} ${attempt} ${state}`, () => runningSpans(jobId), format.duration);
}

async function runningSpans(jobId) {
  const moves = [];
  for (let after = {}; after; ) {
    const page = await get(`training-jobs/${jobId}/history`, { limit: 1000, ...after });
    moves.push(...page.items);
    after = page.next_cursor && { cursor: page.next_cursor };
  }
  return moves.flatMap((move, index) => (move.state === "running" ? [[move.time, moves[index + 1]?.time]] : []));
}

/** An element that is filled in once `load` has answered. After a failure, the next refresh asks again. */
function lookedUp(key, load, render) {
  function fill(answer) {
    answers.set(key, answer);
    for (const element of document.querySelectorAll(`[data-lookup="${key}"]`)) patch(element, render(answer));
  }
  if (!answers.has(key)) {
    answers.set(key, PENDING);
    load().then(fill, () => answers.delete(key));
  }
  return h("span", { "data-lookup": key }, answers.get(key) === PENDING ? "…" : render(answers.get(key)));
}
