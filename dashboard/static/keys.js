// The keyboard's shortcuts. Everything else is a link, a button or a field, which Tab reaches.

import { h } from "./dom.js";
import * as view from "./view.js";

const HINTS = [
  [["r"], "runs"],
  [["c"], "curves"],
  [["/"], "filter"],
  [["j", "k"], "next and previous run"],
  [["x"], "select"],
  [["Enter"], "open"],
  [["Esc"], "back"],
];

const ACTIONS = {
  r: () => (location.hash = view.runsLink()),
  c: () => (location.hash = view.curvesLink()),
  "/": () => document.querySelector("input.filter")?.focus(),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  x: () => focusedRow()?.querySelector("input").click(),
  Escape: () => view.get("run") && (location.hash = view.link({ run: null })),
};

function focusedRow() {
  return document.activeElement.closest("table.runs tbody tr");
}

function moveFocus(step) {
  const rows = [...document.querySelectorAll("table.runs tbody tr")];
  const row = focusedRow() ? rows[rows.indexOf(focusedRow()) + step] : rows[0];
  row?.querySelector("a").focus();
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target.matches("input[type=search]") && ["Enter", "ArrowDown"].includes(event.key)) {
    moveFocus(1);
  } else if (!event.target.matches("input[type=search], select") && event.key in ACTIONS) {
    ACTIONS[event.key]();
  } else {
    return;
  }
  event.preventDefault();
}

export function keyHints() {
  const hint = ([keys, meaning]) =>
    h(
      "span",
      {},
      keys.map((key) => h("kbd", {}, key)),
      meaning,
    );
  return h("footer", {}, HINTS.map(hint), h("span", {}, "Drag across a chart to zoom"));
}
