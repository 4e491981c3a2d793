// Small pieces that several views show.

import { h } from "./dom.js";
import * as format from "./format.js";
import * as view from "./view.js";

const VERDICTS = new Map([
  ["q_too_high", "Q-values too high"],
  ["dormant", "Dormant units"],
  ["few_updates", "Too few updates"],
  ["below_published", "Below published"],
]);

export function verdictName(code) {
  return VERDICTS.get(code) ?? format.words(code);
}

export function verdictTag({ code, message }) {
  return h("span.tag.warning", { title: message }, verdictName(code));
}

export function hasSeveralTasks(run) {
  return run.tasks.length > 1;
}

export function stateLabel(run) {
  return h("span.state", { "data-state": run.state }, format.words(run.state));
}

/** Empty once the budget is spent, since the last round goes a little past it. */
export function ofBudget(run) {
  return run.steps < run.budget ? ` of ${format.count(run.budget)}` : "";
}

export function progressBar(run) {
  const share = run.budget ? Math.min(run.steps / run.budget, 1) : 0;
  return h("span.progress", { "data-state": run.state }, h("span", { style: { width: `${100 * share}%` } }));
}

/** What stands in the place of something that is not there. */
export function notice(title, ...body) {
  return h("div.notice", {}, h("h2", {}, title), body);
}

export function card(title, ...body) {
  return h("section.card", { key: title, "aria-label": title }, h("h2", {}, title), body);
}

/** `titles` are the cells of its head. */
export function table(selector, titles, rows, props = {}) {
  return h(selector, props, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows));
}

/** A sentence whose options stay whole, since a browser would end a line after their dashes. */
export function sentence(text) {
  return text.split(/(--[\w-]+)/).map((part, index) => (index % 2 ? h("span.option", {}, part) : part));
}

export function command(text) {
  return h("div.command", {}, h("code", {}, text), h("button", { onclick: copyCommand }, "Copy"));
}

function copyCommand({ currentTarget: button }) {
  getSelection().selectAllChildren(button.previousSibling);
  document.execCommand("copy"); // navigator.clipboard is missing over plain HTTP to another machine
}

/** Buttons that choose one value of a name in the view. The first option is the default. */
export function choice(name, label, options) {
  const [[fallback]] = options;
  const button = ([value, ...text]) =>
    h(
      "button",
      {
        key: value,
        "aria-pressed": value === view.get(name, fallback),
        onclick: () => view.set({ [name]: value === fallback ? null : value }),
      },
      text,
    );
  return h("div.choice", { role: "group", "aria-label": label }, options.map(button));
}

/** A menu that does the same. */
export function menu(name, label, options) {
  const [[fallback]] = options;
  const props = {
    "aria-label": label,
    value: view.get(name, fallback),
    onchange: ({ target }) => view.set({ [name]: target.value === fallback ? null : target.value }),
  };
  const items = options.map(([value, text]) => h("option", { key: value, value }, text));
  return h("label.field", {}, h("span", {}, label), h("select", props, items));
}

export function checkbox(name, label) {
  const props = {
    type: "checkbox",
    checked: Boolean(view.get(name)),
    onchange: ({ target }) => view.set({ [name]: target.checked && "1" }),
  };
  return h("label.field", {}, h("input", props), label);
}
