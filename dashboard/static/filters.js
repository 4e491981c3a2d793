// Which runs the overview and the curves show.

import { h } from "./dom.js";
import { choice, menu, notice, verdictName } from "./parts.js";
import * as view from "./view.js";

const BROKEN = ["failed", "killed", "damaged"];
const KINDS = new Map([
  ["all", ["All", () => true]],
  ["running", ["Running", isLive]],
  ["trouble", ["Needs a look", (run) => run.health.length > 0 || BROKEN.includes(run.state)]],
  ["finished", ["Finished", (run) => run.state === "finished"]],
]);

export function isLive(run) {
  return ["starting", "running", "stopping"].includes(run.state);
}

export function settingsText(run) {
  return Object.entries(run.settings)
    .map(([key, value]) => `${key}=${value}`)
    .join(" ");
}

/** Those in which each word of the filter occurs, and none of the words that follow a minus. */
function matching(runs) {
  const words = view.get("filter").toLowerCase().split(/\s+/).filter(Boolean);
  const inFolder = runs.filter((run) => view.get("folder", run.group) === run.group);
  return inFolder.filter((run) => {
    const verdicts = run.health.flatMap(({ code }) => [code, verdictName(code)]);
    const text = [run.folder, run.env, run.method, run.state, settingsText(run), ...verdicts].join(" ").toLowerCase();
    return words.every((word) => (/^-./.test(word) ? !text.includes(word.slice(1)) : text.includes(word)));
  });
}

export function filtered(runs) {
  const [, isOfKind] = KINDS.get(view.get("show")) ?? KINDS.get("all");
  return matching(runs).filter(isOfKind);
}

export function selected(runs) {
  const ids = new Set(view.all("pick"));
  return runs.filter((run) => ids.has(run.id));
}

export function filterBar(runs, groups) {
  const found = matching(runs);
  const kinds = [...KINDS].map(([kind, [label, isOfKind]]) => {
    const amount = found.filter(isOfKind).length;
    return [kind, label, h("span.amount", { class: kind === "trouble" && amount > 0 && "warning" }, `${amount}`)];
  });
  const box = h("input.filter", {
    type: "search",
    "aria-label": "Filter runs",
    placeholder: "Filter by name, setting or verdict",
    value: view.get("filter"),
    oninput: ({ target }) => view.set({ filter: target.value }),
  });
  const folders = [["", "All"], ...groups.map((group) => [group.id, group.folder])];
  return h(
    "div.toolbar",
    {},
    box,
    groups.length > 1 && menu("folder", "Folder", folders),
    choice("show", "Which runs", kinds),
    selectionBar(selected(runs).length),
  );
}

function selectionBar(amount) {
  if (!amount) return null;
  return h(
    "div.selection",
    {},
    h("span", {}, `${amount} selected`),
    h("button", { onclick: () => view.set({ pick: null }) }, "Clear"),
    view.get("page") !== "curves" && h("a.button.primary", { href: view.curvesLink() }, "Compare curves"),
  );
}

export function nothingMatches() {
  const showAll = () => view.set({ filter: null, folder: null, show: null, pick: null });
  return notice("No run matches", h("button", { onclick: showAll }, "Show all runs"));
}
