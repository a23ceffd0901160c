// The small pieces that pages are made of.

import { showAlert } from "../alerts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { href } from "../places.js";

export const badge = (state) => h("span", { class: "badge", "data-state": state }, state);
export const empty = (text) => h("p", { class: "empty" }, text);
export const when = (time) => h("time", { datetime: time, title: format.moment(time) }, format.ago(time));
export const nameOf = (resource) => resource.name ?? resource.id;
export const link = (section, id, text = id) => h("a", { href: href(`${section}/${id}`) }, text);

export function card(title, body, ...tools) {
  const head = h("header", {}, h("h2", {}, title), h("div", { class: "tools" }, tools));
  return h("section", { class: "card", "aria-label": title }, head, body);
}

/** Also names the tab. */
export function heading(title, { state, subtitle, actions = [] } = {}) {
  document.title = `${title} · Trainshed`;
  return [
    h("div", { class: "title" }, h("h1", {}, title), state && badge(state), subtitle && h("code", {}, subtitle)),
    h("div", { class: "tools" }, actions),
  ];
}

/** Pairs of a term and its value. Those without a value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => ![null, undefined, false].includes(value));
  const fact = ([term, value]) => h("div", {}, h("dt", {}, term), h("dd", {}, value));
  return h("dl", { class: "facts" }, known.map(fact));
}

/** Why a resource waits or has ended, and its warnings. */
export function notices({ state, reason, warnings = [] }) {
  const tone = state === "failed" ? "bad" : "plain";
  return [
    reason && h("p", { class: "notice", "data-tone": tone }, h("code", {}, reason.code), reason.message),
    warnings.map((text) => h("p", { class: "notice", "data-tone": "warning" }, text)),
  ];
}

export function meter(value, max, label) {
  return h("span", { class: "meter" }, h("progress", { value, max, "aria-label": label }), label);
}

export function progress(done) {
  if (!done) return null;
  const step = format.count(done.step);
  return done.total ? meter(done.step, done.total, `${step} of ${format.count(done.total)}`) : `step ${step}`;
}

/** The first few entries of params or metrics, on one line where there is room. */
export function pairs(values, formatValue, most = 3) {
  const entries = Object.entries(values);
  const pair = ([name, value]) => h("span", {}, h("span", { class: "muted" }, name), " ", formatValue(value));
  const rest = entries.length > most && h("span", { class: "muted" }, `+${entries.length - most}`);
  return h("span", { class: "pairs" }, entries.slice(0, most).map(pair), rest);
}

export function select(label, options, chosen, attributes) {
  const option = ([value, text]) => h("option", { value, selected: String(value) === String(chosen) }, text);
  return h("select", { "aria-label": label, ...attributes }, options.map(option));
}

/** A button that is busy while `act` runs, and reports its failure. */
export function action(label, act, attributes = {}) {
  async function onclick({ currentTarget: button }) {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    await act().catch(showAlert);
    button.ariaBusy = null;
  }
  return h("button", { ...attributes, onclick, "data-key": label }, label);
}
