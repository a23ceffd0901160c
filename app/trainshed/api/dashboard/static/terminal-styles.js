// Turns a terminal's colour and emphasis codes into CSS properties.

export const PLAIN = Object.freeze({});

const EMPHASES = {
  1: { fontWeight: "bold" },
  2: { opacity: "0.65" },
  3: { fontStyle: "italic" },
  4: { textDecoration: "underline" },
  22: { fontWeight: "", opacity: "" },
  23: { fontStyle: "" },
  24: { textDecoration: "" },
};
/** By a code's tens: what it colours, and where its eight colours begin in the palette. */
const COLOURINGS = { 3: ["color", 0], 4: ["backgroundColor", 0], 9: ["color", 8], 10: ["backgroundColor", 8] };

export function restyle(style, parameters) {
  const codes = parameters.split(/[;:]+/).map(Number);
  while (codes.length) {
    const code = codes.shift();
    const [property, first] = COLOURINGS[Math.floor(code / 10)] ?? [];
    if (code === 0) style = PLAIN;
    else if (property) style = { ...style, [property]: colour(code % 10, first, codes) };
    else style = { ...style, ...EMPHASES[code] };
  }
  return style;
}

/** Digit 8 takes its colour from the codes that follow, and 9 is the default. */
function colour(digit, first, codes) {
  if (digit < 8) return fromPalette(first + digit);
  if (digit === 9) return "";
  return codes.shift() === 5 ? fromPalette(codes.shift()) : `rgb(${codes.splice(0, 3)})`;
}

/** Sixteen named colours, a cube of 6 × 6 × 6, and 24 greys. */
function fromPalette(index) {
  if (index < 16) return `var(--ansi-${index})`;
  if (index >= 232) return `rgb(${Array(3).fill(8 + 10 * (index - 232))})`;
  const levels = [36, 6, 1].map((place) => Math.floor((index - 16) / place) % 6);
  return `rgb(${levels.map((level) => level && 55 + 40 * level)})`;
}
