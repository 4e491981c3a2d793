// Stopping a run or a sweep, after asking.

import * as api from "./api.js";
import { h, render } from "./dom.js";
import { command } from "./parts.js";

const dialog = document.getElementById("dialog");
const CONSEQUENCES = {
  run: "It saves a checkpoint and ends. To go on later:",
  sweep: "Its runs save and end, and no more are started. To go on later:",
};

/** `target` is a run or a sweep, as the server describes it, and `kind` says which. */
export function stopButton(target, kind, mayAct) {
  const ask = () => show(`Stop this ${kind}?`, target, mayAct ? confirmation(target, kind) : lacksToken(target));
  return h("button.stop", { onclick: ask }, `Stop ${kind}`);
}

function show(title, target, body) {
  render(dialog, [h("h2", { id: "dialog-title" }, title), h("p.subject", {}, target.folder), body]);
  if (!dialog.open) dialog.showModal();
  dialog.querySelector(".dismiss").focus();
}

function confirmation(target, kind) {
  async function stop() {
    try {
      await api.post("stop", { id: target.id });
      dialog.close();
    } catch (error) {
      show(`The ${kind} was not stopped`, target, [h("p", { role: "alert" }, error.message), buttons("Close")]);
    }
  }
  const confirm = h("button.danger", { onclick: stop }, "Save and stop");
  return [h("p", {}, CONSEQUENCES[kind]), command(target.resume_command), buttons("Cancel", confirm)];
}

function lacksToken(target) {
  const advice = "Stopping needs the token. Open the address that joyride dashboard printed, or run:";
  return [h("p", {}, advice), command(target.stop_command), buttons("Close")];
}

function buttons(dismissal, ...others) {
  return h("div.buttons", {}, h("button.dismiss", { onclick: () => dialog.close() }, dismissal), others);
}
