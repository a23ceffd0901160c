// Keeps a page fresh while somebody can see it.

import { clearAlert, showAlert } from "./alerts.js";

const PAUSE_MS = 1500;

/**
 * Runs `refresh` over and over, until it returns true, is refused for good, or `signal` aborts.
 *
 * The signal that it is given also aborts when the tab is hidden. A browser opens only six connections
 * to a host, so a few forgotten tabs that followed logs would otherwise stall all the rest.
 */
export async function keepFresh(signal, refresh) {
  let failed = false;
  while (!signal.aborted) {
    const round = new AbortController();
    if (!document.hidden) {
      document.addEventListener("visibilitychange", () => round.abort(), { signal: round.signal });
      try {
        const isSettled = await refresh(AbortSignal.any([signal, round.signal]));
        if (failed) clearAlert();
        failed = false;
        if (isSettled) return;
      } catch (error) {
        showAlert(error);
        failed = error.name !== "AbortError";
        if (error.isLasting) return;
      } finally {
        round.abort();
      }
    }
    await new Promise((resolve) => setTimeout(resolve, document.hidden ? PAUSE_MS / 5 : PAUSE_MS));
  }
}

export const isFinal = (state) => ["succeeded", "failed", "cancelled"].includes(state);
