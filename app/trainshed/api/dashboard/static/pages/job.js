import { download, get } from "../api.js";
import { h, patch } from "../dom.js";
import * as format from "../format.js";
import { isFinal, keepFresh } from "../live.js";
import { action, facts, heading, link, nameOf, notices, pairs, progress } from "../parts/basics.js";
import { cancelButton } from "../parts/cancel.js";
import { curves } from "../parts/curves.js";
import { log } from "../parts/log.js";
import { artifacts, history } from "../parts/records.js";
import { tags } from "./jobs.js";

const MAX_PARAMS = 50;

export function jobPage({ id, signal, me }) {
  const path = `training-jobs/${id}`;
  const [head, summary] = [h("header"), h("div", { class: "summary" })];
  const [metrics, output] = [curves(signal), log(id, signal)];
  const records = [history(path), artifacts(path)];
  const side = h("div", { class: "halves" }, records.map((each) => each.element));
  const page = h("div", { class: "page", hidden: true }, head, summary, metrics.element, output.element, side);

  keepFresh(signal, async (signal) => {
    const job = await get(path, {}, signal);
    const actions = [
      job.trained_model_url && action("Download model", () => download(`${path}/model`), { class: "primary" }),
      cancelButton("job", path, job, me),
    ];
    patch(head, heading(nameOf(job), { state: job.state, subtitle: job.name && id, actions }));
    patch(summary, notices(job), factsOf(job));
    page.hidden = false;
    await Promise.all([metrics.show([job]), output.show(job), ...records.map((each) => each.refresh(signal))]);
    return isFinal(job.state);
  });
  return page;
}

function factsOf(job) {
  const { cpus, gpus, memory_mb: memory } = job.resources;
  const resources = [`${cpus} CPU`, gpus && `${gpus} GPU`, memory && format.bytes(memory * 2 ** 20)];
  return facts([
    ["Phase", job.requested_state ? `stopping, to be ${job.requested_state}` : job.phase],
    ["Progress", progress(job.progress)],
    ["Created", format.moment(job.created_at)],
    ["Duration", job.started_at && format.duration(job.started_at, job.finished_at)],
    ["Attempt", job.attempt > 1 && job.attempt],
    ["Exit code", job.exit_code],
    ["Resources", resources.filter(Boolean).join(", ") + (job.nodes > 1 ? ` on each of ${job.nodes} nodes` : "")],
    ["Trainer", job.solver?.spec.trainer],
    ["Dataset", job.dataset_id && link("datasets", job.dataset_id)],
    ["Sweep", job.sweep_id && link("sweeps", job.sweep_id)],
    ["Retry of", job.retry_of && link("jobs", job.retry_of)],
    ["Tags", job.tags.length > 0 && tags(job.tags)],
    ["Params", Object.keys(job.params).length > 0 && pairs(job.params, format.exact, MAX_PARAMS)],
  ]);
}
