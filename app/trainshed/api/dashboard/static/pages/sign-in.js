import { Refusal, request } from "../api.js";
import { h } from "../dom.js";
import { token } from "../token.js";

export function signInPage() {
  const field = h("input", { id: "token", type: "password", autocomplete: "off", required: true, autofocus: true });
  const remember = h("input", { type: "checkbox" });
  const trouble = h("p", { class: "notice", "data-tone": "bad", role: "alert" });

  async function onsubmit(event) {
    event.preventDefault();
    const bearer = field.value.trim();
    try {
      await request("users/me", { bearer });
      token.keep(bearer, { acrossTabs: remember.checked });
    } catch (error) {
      trouble.textContent = error instanceof Refusal ? error.message : `The token could not be sent: ${error.message}`;
    }
  }

  return h(
    "form",
    { class: "card sign-in", onsubmit },
    h("h1", {}, "Sign in"),
    h("p", { class: "muted" }, "Use the token that an admin gave you, or the admin's own."),
    h("label", { for: "token" }, "Token"),
    field,
    h("label", {}, remember, "Stay signed in on this device"),
    trouble,
    h("button", { class: "primary" }, "Sign in"),
  );
}
