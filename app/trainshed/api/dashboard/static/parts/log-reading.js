// Reads a job's log: which stream to open, how far back to begin, and whatever is written from then on.
// A log is {path, query}, where the query names the attempt and the rank.

import { Silence, request, unlessSilent } from "../api.js";
import { Terminal, progressBarIn } from "../terminal.js";

const TAIL_LINES = 2000;
const SAMPLED_LINES = 200;
/** This much output shows which of its streams a program talks on. */
const TELLING_CHARACTERS = 2000;
/** How much further back to begin, when the last lines are mostly progress bars. */
const REACH_BYTES = 16_000_000;
/** A connection that has carried this much begins again near the end, which skips what a flood has piled up. */
const MAX_BYTES_A_CONNECTION = 40_000_000;

/** The stream that explains the job's failure, or else has much more to say. Later output may change a guess. */
export async function usefulStream(job, logOf, signal) {
  const sample = (stream) => endOf(logOf(stream), SAMPLED_LINES, signal);
  const [out, err] = await Promise.all([sample("stdout"), sample("stderr")]);
  const isGuess = out.length + err.length < TELLING_CHARACTERS;
  const answer = (prefersErrors) => ({ stream: prefersErrors ? "stderr" : "stdout", isGuess });
  if (job.state === "failed" && err.length) {
    const lastWords = job.reason.message.trimEnd().split("\n").at(-1).trim();
    const quotes = ({ lines }) => lines.some((line) => line.includes(lastWords));
    return answer(quotes(err) || !quotes(out));
  }
  const worth = ({ lines }) => lines.filter((line) => !progressBarIn(line) && !line.startsWith("metrics:")).length;
  return answer(out.length ? worth(err) > 2 * worth(out) : err.length > 0);
}

/** A function for `keepFresh`, that writes the log to `screen`. Each call goes on where the last one stopped. */
export function follower(log, screen) {
  let offset = null;
  let decoder;
  return async (signal) => {
    if (offset === null) {
      [offset, decoder] = [await beginningOf(log, signal), new TextDecoder()];
      screen.clear({ beginsLate: offset > 0 });
    }
    let received = 0;
    function take(bytes, reached) {
      screen.write(decoder.decode(bytes, { stream: true }));
      received += bytes.length;
      offset = reached;
      if (received > MAX_BYTES_A_CONNECTION) throw new Flood();
    }
    try {
      await read(log, { offset, follow: true }, signal, take);
      return true;
    } catch (error) {
      // A quiet job and a dead connection look alike, so silence is a reason only to connect again.
      if (error instanceof Flood) offset = null;
      else if (!(error instanceof Silence)) throw error;
      return false;
    }
  };
}

class Flood extends Error {}

/** The API counts newlines, and bars can spend thousands of those on what a terminal shows as one line. */
async function beginningOf(log, signal) {
  const { start, height } = await endOf(log, TAIL_LINES, signal);
  return height < TAIL_LINES / 2 ? Math.max(0, start - REACH_BYTES) : start;
}

/** The last `tail` lines as a terminal shows them, and the offset at which they start. */
async function endOf(log, tail, signal) {
  const [terminal, decoder] = [new Terminal(), new TextDecoder()];
  let length = 0;
  const start = await read(log, { tail }, signal, (bytes) => {
    terminal.write(decoder.decode(bytes, { stream: true }));
    length += bytes.length;
  });
  const lines = terminal.lines.map((line) => line.text.trim()).filter(Boolean);
  return { start, length, lines, height: terminal.lines.length };
}

/** Calls `take(bytes, offsetReached)` with each piece, and returns the offset of the first. */
function read({ path, query }, range, signal, take) {
  return unlessSilent(signal, async (signal, heard) => {
    const response = await request(path, { query: { ...query, ...range }, signal });
    const start = Number(response.headers.get("Log-Offset"));
    const reader = response.body.getReader();
    for (let offset = start; ; heard()) {
      const { done, value } = await reader.read();
      if (done) return start;
      take(value, (offset += value.length));
    }
  });
}
