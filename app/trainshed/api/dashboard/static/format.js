// Values as people read them.

export const NONE = "–";

const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "short" });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const TIME_UNITS = [["day", 86_400], ["hour", 3600], ["minute", 60]];
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

export const count = (value) => value.toLocaleString("en");
export const moment = (time) => (time ? MOMENT.format(new Date(time)) : NONE);

/** A metric's value, which the API sends as null when it is NaN or infinite. */
export function number(value) {
  if (value === null) return "not finite";
  if (Number.isSafeInteger(value)) return String(value);
  if (Math.abs(value) < 1e-4 || Number.isInteger(value)) return value.toExponential(3).replace(/\.?0+e/, "e");
  // Rounding must not make a whole number of it: an accuracy of 0.999996 is not 1.
  let digits = 5;
  while (Number.isInteger(Number(value.toPrecision(digits)))) digits++;
  return String(Number(value.toPrecision(digits)));
}

export const exact = (value) => (typeof value === "string" ? value : JSON.stringify(value));
export const param = (value) => (typeof value === "number" ? number(value) : exact(value));

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), BYTE_UNITS.length - 1);
  return `${Number((size / 1024 ** power).toFixed(1))} ${BYTE_UNITS[power]}`;
}

export function ago(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  const [unit, length] = TIME_UNITS.find(([, length]) => seconds >= length) ?? [];
  return unit ? RELATIVE.format(-Math.floor(seconds / length), unit) : "just now";
}

/** The sum of spans, each of which is [start, end]. One with no end yet lasts up to now. */
export function duration(spans) {
  const lengthOf = ([start, end]) => Math.max(0, (end ? new Date(end) : Date.now()) - new Date(start)) / 1000;
  const seconds = spans.reduce((sum, span) => sum + lengthOf(span), 0);
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 && spans.every(([, end]) => end) ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
