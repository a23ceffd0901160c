// Draws a terminal into the page, and stays at its end unless the reader has scrolled away.

import { arrange, h } from "../dom.js";
import { PLAIN } from "../terminal-styles.js";
import { Terminal } from "../terminal.js";

const DRAW_EVERY_MS = 80;

export function screen(label) {
  const element = h("div", { class: "screen", tabindex: 0, role: "log", "aria-label": label, "aria-live": "off" });
  const drawn = new WeakMap();
  let terminal, isPartial, timer;

  function clear({ beginsLate }) {
    [terminal, isPartial] = [new Terminal(), beginsLate];
    write("");
  }

  function write(text) {
    terminal.write(text);
    timer ??= setTimeout(draw, DRAW_EVERY_MS);
  }

  function draw() {
    timer = null;
    const wasAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 8;
    const isBlank = terminal.lines.length === 1 && !terminal.lines[0].characters.length;
    element.toggleAttribute("data-partial", isPartial || terminal.hasDroppedLines);
    arrange(element, isBlank ? [] : terminal.lines.map(elementOf));
    if (wasAtEnd) element.scrollTop = element.scrollHeight;
  }

  function elementOf(line) {
    const row = drawn.get(line) ?? { element: h("div") };
    if (row.revision !== line.revision) row.element.replaceChildren(...line.runs.map(styled));
    drawn.set(line, { element: row.element, revision: line.revision });
    return row.element;
  }

  return { element, clear, write };
}

function styled({ text, style }) {
  if (style === PLAIN) return text;
  const span = h("span", {}, text);
  Object.assign(span.style, style);
  return span;
}
