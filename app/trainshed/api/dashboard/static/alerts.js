// The strip under the masthead that says what went wrong. Each source of trouble takes back its own message.

import { Refusal } from "./api.js";

const strip = document.querySelector(".alert");
const messages = new Map();

export function showAlert(source, error) {
  if (!(error instanceof Refusal)) console.error(error);
  const unreachable = `The dashboard could not load this (${error.message}). Check that the service is running.`;
  messages.set(source, error instanceof Refusal ? error.message : unreachable);
  draw();
}

export function clearAlert(source) {
  messages.delete(source);
  draw();
}

export function clearAlerts() {
  messages.clear();
  draw();
}

function draw() {
  const text = [...messages.values()].at(-1) ?? "";
  if (strip.textContent !== text) strip.textContent = text;
}
