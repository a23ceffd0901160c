// The strip under the masthead that says what went wrong.

import { Refusal } from "./api.js";

const strip = document.querySelector(".alert");

export function showAlert(error) {
  if (error.name === "AbortError") return;
  if (error instanceof Refusal) {
    strip.textContent = error.message;
  } else {
    console.error(error);
    strip.textContent = `The dashboard could not load this (${error.message}). Check that the service is running.`;
  }
}

export function clearAlert() {
  strip.textContent = "";
}
