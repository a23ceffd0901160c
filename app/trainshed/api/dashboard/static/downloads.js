// Saves what the API serves. A link cannot carry the token, so a script has to ask for the file.

import { addressOf, authorization, request, unlessSilent } from "./api.js";
import { h } from "./dom.js";

const MAX_NAME_LENGTH = 50;
const KEEP_AWAKE_MS = 15_000;
const HANDOVER_MS = 60_000;

let starting = null;

/** The file is named for the job or sweep that it belongs to, as in resnet-ID-model.tar.gz. */
export async function download(resource, path, { query, name: own } = {}) {
  const title = resource.name?.match(/[\p{L}\p{M}\p{N}]+(?:\.\d+)*/gu)?.join("-") ?? "";
  const stem = [[...title].slice(0, MAX_NAME_LENGTH).join(""), resource.id].filter(Boolean).join("-");
  const nameFor = (offer) => `${stem}-${own ?? decodeURIComponent(offer.match(/filename\*=UTF-8''(.*)/)[1])}`;
  if (!(await streamToDisk(path, query, nameFor))) await fetchWhole(path, query, nameFor);
}

/** False if this browser cannot, or if the request fails, which `fetchWhole` will then explain. */
async function streamToDisk(path, query, nameFor) {
  const worker = await (starting ??= startWorker().catch(() => null));
  if (!worker) return false;
  const { port1: answers, port2: answerTo } = new MessageChannel();
  worker.postMessage({ url: addressOf(path, query), headers: authorization() }, [answerTo]);
  const opened = await unlessSilent(null, (signal) => {
    return new Promise((resolve, reject) => {
      answers.onmessage = ({ data }) => resolve(data);
      signal.onabort = reject;
    });
  });
  if (!opened) return false;
  const src = `${opened.address}?${new URLSearchParams({ name: nameFor(opened.offer) })}`;
  document.body.append(h("iframe", { src, hidden: true }));
  return true;
}

/** Browsers allow a service worker only on loopback, and over HTTPS with a certificate that they trust. */
async function startWorker() {
  const options = { scope: "downloads/" };
  const { installing, waiting, active } = await navigator.serviceWorker.register("download-worker.js", options);
  const worker = installing ?? waiting ?? active;
  while (worker.state !== "activated") {
    if (worker.state === "redundant") return null;
    await new Promise((resolve) => worker.addEventListener("statechange", resolve, { once: true }));
  }
  // A browser may stop a worker that gets no events, and its downloads with it.
  setInterval(() => worker.postMessage(null), KEEP_AWAKE_MS);
  return worker;
}

async function fetchWhole(path, query, nameFor) {
  const response = await request(path, { query });
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: nameFor(response.headers.get("Content-Disposition")) }).click();
  setTimeout(() => URL.revokeObjectURL(href), HANDOVER_MS);
}
