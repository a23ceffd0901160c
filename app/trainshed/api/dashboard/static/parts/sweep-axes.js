// How a param's values are laid out along an axis.

import * as format from "../format.js";

const WORDS = new Intl.Collator("en", { numeric: true });

/**
 * {type, place(value), choices?} for the values that `trials` have. Numbers from a range are their own place.
 * Anything else is a choice, whose place is its index in `choices`: numbers in order, and then the rest.
 */
export function axisFor(sweep, name, trials) {
  const values = trials.filter((trial) => Object.hasOwn(trial.params, name)).map((trial) => trial.params[name]);
  const kind = sweep.space?.[name]?.type;
  if (kind !== "choice" && values.every(isNumber)) {
    return { type: kind === "loguniform" ? "log" : "linear", place: (value) => value };
  }
  const distinct = [...new Map(values.map((value) => [JSON.stringify(value), value])).values()].sort(compare);
  const places = new Map(distinct.map((value, place) => [JSON.stringify(value), place]));
  return { type: "linear", place: (value) => places.get(JSON.stringify(value)), choices: distinct.map(format.exact) };
}

/** At most `most` of the choices' places, evenly apart. */
export function labelledPlaces(choices, most) {
  const stride = Math.ceil(choices.length / most);
  return [...choices.keys()].filter((place) => place % stride === 0);
}

const isNumber = (value) => typeof value === "number";

function compare(one, other) {
  if (isNumber(one) && isNumber(other)) return one - other;
  return isNumber(other) - isNumber(one) || WORDS.compare(format.exact(one), format.exact(other));
}
