// The button that cancels a job or a sweep, after asking.

import { request } from "../api.js";
import { h } from "../dom.js";
import { isFinal } from "../live.js";
import { action, nameOf } from "./basics.js";

export function cancelButton(noun, path, resource, me) {
  if (isFinal(resource.state) || !(me.admin || me.id === resource.user_id)) return null;
  async function cancel() {
    if (await confirmed(noun, nameOf(resource))) await request(`${path}/cancel`, { method: "POST" });
  }
  return action(`Cancel ${noun}`, cancel, { class: "danger" });
}

function confirmed(noun, name) {
  return new Promise((resolve) => {
    const answer = (label, value, attributes) =>
      h("button", { ...attributes, onclick: () => dialog.close(value) }, label);
    function onclose() {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }
    const dialog = h(
      "dialog",
      { onclose, "aria-labelledby": "question" },
      h("h2", { id: "question" }, `Cancel ${name}?`),
      h("p", {}, `The ${noun} stops for good. Logs, metrics and checkpoints are kept.`),
      h("div", { class: "tools" }, answer("Keep it", "no"), answer("Yes, cancel", "yes", { class: "danger" })),
    );
    document.body.append(dialog);
    dialog.showModal();
  });
}
