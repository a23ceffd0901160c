// Keeps a page fresh while somebody can see it.

import { clearAlert, showAlert } from "./alerts.js";
import { get } from "./api.js";

const PAUSE_MS = 1500;
const TIME_TO_READ_MS = 5000;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Runs `refresh` over and over, until it returns true, is refused for good, or `signal` aborts.
 *
 * The signal that it is given also aborts when the tab is hidden. A browser opens only six connections
 * to a host, so a few forgotten tabs that followed logs would otherwise stall all the rest.
 */
export async function keepFresh(signal, refresh) {
  const source = Symbol();
  signal.addEventListener("abort", () => clearAlert(source));
  while (!signal.aborted) {
    const round = new AbortController();
    if (!document.hidden) {
      document.addEventListener("visibilitychange", () => round.abort(), { signal: round.signal });
      const either = AbortSignal.any([signal, round.signal]);
      try {
        const isSettled = await refresh(either);
        clearAlert(source);
        if (isSettled) return;
      } catch (error) {
        if (!either.aborted) showAlert(source, error);
        if (error.isLasting) return;
      } finally {
        round.abort();
      }
    }
    await sleep(document.hidden ? PAUSE_MS / 5 : PAUSE_MS);
  }
}

let latestAttempt = null;

/** Does once what the user asked for. A refusal shows until their next attempt, and an outage until it is over. */
export async function attempt(act) {
  clearAlert(latestAttempt);
  const source = (latestAttempt = Symbol());
  try {
    await act();
  } catch (error) {
    if (error.name === "AbortError") return;
    showAlert(source, error);
    if (!error.isLasting) clearOnceBack(source);
  }
}

async function clearOnceBack(source) {
  const isBack = () => get("users/me").then(Boolean, (error) => error.isLasting);
  do await sleep(TIME_TO_READ_MS);
  while (source === latestAttempt && !(await isBack()));
  clearAlert(source);
}

export const isFinal = (state) => ["succeeded", "failed", "cancelled"].includes(state);
