// What a terminal would show for a program's output. It knows nothing of the page.

import { PLAIN, restyle } from "./terminal-styles.js";

const MAX_LINES = 3000;
const COLUMNS = 2000;
const TAB = 8;

// A control sequence, a title or link, any other escape, a control character, or a run of text.
const TOKEN =
  /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|([\x00-\x1f\x7f])|([^\x00-\x1f\x7f]+)/g;
const UNFINISHED_ESCAPE = /\x1b(?:\[[0-?]{0,99}|\][^\x07\x1b\n]{0,999}\x1b?|[ -/]{0,9})$/;

const TQDM_BAR = /^(?<label>[^|]*?) *\d{1,3}%\|[^|]*\| *(?<done>[\d.]+)\w?\/(?<total>\S+)/;
const KERAS_BAR = /^ *(?<done>\d+)\/(?<total>\d+) [[━]/;

/** {label?, done, total}, if this line is a progress bar. */
export function progressBarIn(text) {
  return (text.match(KERAS_BAR) ?? (text.includes("%|") ? text.match(TQDM_BAR) : null))?.groups;
}

class Line {
  characters = [];
  styles = [];
  /** Counts its changes, so that a view can tell whether to draw it again. */
  revision = 0;

  put(column, character, style) {
    for (let blank = this.characters.length; blank < column; blank++) this.put(blank, " ", PLAIN);
    this.characters[column] = character;
    this.styles[column] = style;
    this.revision++;
  }

  cut(column) {
    this.characters.length = this.styles.length = Math.min(column, this.characters.length);
    this.revision++;
  }

  get text() {
    return this.characters.join("");
  }

  /** Its text, as runs of one style each. */
  get runs() {
    const runs = [];
    this.characters.forEach((character, column) => {
      if (runs.at(-1)?.style === this.styles[column]) runs.at(-1).text += character;
      else runs.push({ text: character, style: this.styles[column] });
    });
    return runs;
  }
}

export class Terminal {
  lines = [new Line()];
  hasDroppedLines = false;
  #row = 0;
  #column = 0;
  #style = PLAIN;
  #unfinished = "";

  /** `output` may end anywhere, also in the middle of an escape sequence. */
  write(output) {
    const text = this.#unfinished + output;
    this.#unfinished = text.match(UNFINISHED_ESCAPE)?.[0] ?? "";
    const whole = text.slice(0, text.length - this.#unfinished.length);
    for (const [, parameters, command, control, run] of whole.matchAll(TOKEN)) {
      if (run) this.#print(run);
      else if (control) this.#control(control);
      else if (command) this.#command(command, parameters);
    }
  }

  #print(run) {
    for (const character of run) {
      if (this.#column >= COLUMNS) this.#control("\n");
      this.lines[this.#row].put(this.#column++, character, this.#style);
    }
  }

  #control(character) {
    if (character === "\n" && ++this.#row === this.lines.length) {
      this.#dropOutdatedBar();
      this.#addLine();
    }
    if (character === "\n" || character === "\r") this.#column = 0;
    else if (character === "\b") this.#moveTo(this.#column - 1);
    else if (character === "\t") this.#moveTo(this.#column + TAB - (this.#column % TAB));
  }

  /** With no terminal to write to, some programs give each state of a bar a line of its own. */
  #dropOutdatedBar() {
    const last = this.lines.at(-1);
    const bar = last.characters.includes("/") && progressBarIn(last.text);
    const earlier = bar && progressBarIn(this.lines.at(-2)?.text ?? "");
    if (!earlier || earlier.label !== bar.label || earlier.total !== bar.total) return;
    if (Number(earlier.done) > Number(bar.done) || earlier.done === earlier.total) return;
    this.lines.splice(-2, 1);
    this.#row--;
  }

  #addLine() {
    if (this.lines.push(new Line()) <= MAX_LINES) return;
    this.lines.shift();
    this.#row--;
    this.hasDroppedLines = true;
  }

  #command(command, parameters) {
    const amount = Number.parseInt(parameters, 10) || 0;
    const steps = amount || 1;
    if (command === "m") this.#style = restyle(this.#style, parameters);
    else if (command === "K") this.#erase(amount);
    else if (command === "A") this.#row = Math.max(0, this.#row - steps);
    else if (command === "B") this.#row = Math.min(this.lines.length - 1, this.#row + steps);
    else if (command === "C") this.#moveTo(this.#column + steps);
    else if (command === "D") this.#moveTo(this.#column - steps);
    else if (command === "G") this.#moveTo(steps - 1);
  }

  #moveTo(column) {
    this.#column = Math.max(0, Math.min(column, COLUMNS));
  }

  /** Mode 0 erases from the cursor on, 1 up to it, and 2 the whole line. */
  #erase(mode) {
    const line = this.lines[this.#row];
    if (mode === 1) for (let column = 0; column <= this.#column; column++) line.put(column, " ", PLAIN);
    else line.cut(mode === 0 ? this.#column : 0);
  }
}
