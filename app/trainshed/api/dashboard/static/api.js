// Calls the public API. The token travels only in the Authorization header.

import { token } from "./token.js";

const ROOT = new URL("../v1/", import.meta.url);
const PATIENCE_MS = 20_000;

export class Refusal extends Error {
  constructor(detail, { isLasting }) {
    super(detail);
    /** Whether asking again would get the same answer. */
    this.isLasting = isLasting;
  }
}

export class Silence extends Error {
  message = `no answer for ${PATIENCE_MS / 1000} s`;
}

/**
 * Runs `work(signal, heard)`, and aborts it with a Silence if it takes too long. Calling `heard` starts the
 * wait afresh. A browser would wait for many minutes on a connection that has died without a word.
 */
export async function unlessSilent(signal, work) {
  const silent = new AbortController();
  let timer;
  function heard() {
    clearTimeout(timer);
    timer = setTimeout(() => silent.abort(new Silence()), PATIENCE_MS);
  }
  heard();
  try {
    return await work(AbortSignal.any([silent.signal, signal].filter(Boolean)), heard);
  } catch (error) {
    throw silent.signal.reason ?? error;
  } finally {
    clearTimeout(timer);
  }
}

export function addressOf(path, query = {}) {
  const url = new URL(path, ROOT);
  url.search = new URLSearchParams(query);
  return String(url);
}

export const authorization = (bearer = token.value) => ({ Authorization: `Bearer ${bearer}` });

export function request(path, { query, json, bearer = token.value, method, signal } = {}) {
  const headers = { ...authorization(bearer), ...(json && { "Content-Type": "application/json" }) };
  const options = { method, headers, body: JSON.stringify(json), cache: "no-store" };
  return unlessSilent(signal, async (signal) => {
    const response = await fetch(addressOf(path, query), { ...options, signal });
    if (response.ok) return response;
    const { status } = response;
    const { detail } = await response.json().catch(() => ({}));
    if (status === 401 && bearer === token.value) token.forget();
    // Without a problem document it is a proxy that answers, in place of a service that may come back.
    const isLasting = Boolean(detail) && status < 500 && status !== 429;
    throw new Refusal(detail ?? `The service answered ${status}.`, { isLasting });
  });
}

const answerTo = (path, options) =>
  unlessSilent(options.signal, async (signal) => (await request(path, { ...options, signal })).json());

export const get = (path, query, signal) => answerTo(path, { query, signal });
export const post = (path, json) => answerTo(path, { method: "POST", json });
