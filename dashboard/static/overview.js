// The overview: a table of runs for each sweep or folder.

import { stopButton } from "./actions.js";
import { h } from "./dom.js";
import { filterBar, filtered, nothingMatches, settingsText } from "./filters.js";
import * as format from "./format.js";
import { command, hasSeveralTasks, ofBudget, progressBar, stateLabel, table, verdictTag } from "./parts.js";
import * as view from "./view.js";

const SPARKLINE = { width: 96, height: 22, margin: 2 };

const COLUMNS = [
  { name: "name", title: "Run", key: (run) => run.name, cell: nameLink },
  { name: "status", title: "State", key: (run) => run.state, cell: stateLabel },
  { name: "health", title: "Health", key: (run) => run.health[0]?.code, cell: health },
  { name: "steps", title: "Steps", key: (run) => run.steps, cell: steps },
  { name: "score", title: "Score", key: (run) => run.score, cell: scores },
  { name: "trend", title: "Trend", cell: sparklines },
  { name: "speed", title: "Steps/s", key: (run) => run.speed, cell: (run) => format.number(run.speed) },
  {
    name: "left",
    title: "Time left",
    key: (run) => run.seconds_left,
    cell: (run) => format.duration(run.seconds_left),
  },
  { name: "settings", title: "Settings that differ", key: settingsText, cell: settings },
];

export function overview({ runs, groups, may_act: mayAct }) {
  const byGroup = Map.groupBy(sorted(filtered(runs)), (run) => run.group);
  const shown = groups.filter((group) => byGroup.has(group.id));
  const longest = Math.max(...runs.map((run) => run.name.length));
  // In all tables, so that their columns line up.
  const widths = {
    "--name-width": `${Math.min(Math.max(longest, 12), 52) + 2}ch`,
    "--score-width": runs.some(hasSeveralTasks) ? "150px" : "74px",
  };
  const sections = shown.map((group) => section(group, byGroup.get(group.id), widths, mayAct));
  return [filterBar(runs, groups), sections.length ? sections : nothingMatches()];
}

/** A run that lacks the value comes last, in either direction. */
function sorted(runs) {
  const { key } = COLUMNS.find((column) => column.key && column.name === view.get("sort")) ?? COLUMNS[0];
  const direction = view.get("order") === "descending" ? -1 : 1;
  return runs.toSorted((first, second) => {
    const [a, b] = [key(first), key(second)];
    if (a == null || b == null) return (a == null) - (b == null);
    return direction * (typeof a === "string" ? format.compareNames(a, b) : a - b);
  });
}

function section(group, runs, widths, mayAct) {
  const picked = new Set(view.all("pick"));
  const states = [...Map.groupBy(runs, (run) => run.state)].sort().map(([state, each]) => `${each.length} ${state}`);
  const about = [...group.shared, states.join(", ")].join(" · ");
  const heading = h(
    "header",
    {},
    h("h2", {}, group.folder),
    h("span.muted", {}, about),
    group.can_resume && command(group.resume_command),
    group.can_stop && stopButton(group, "sweep", mayAct),
    h("a.button", { href: view.link({ page: "curves", folder: group.id, pick: null }) }, "Curves"),
  );
  const titles = [h("th.pick", {}, pickBox(runs, picked, `all of ${group.folder}`)), COLUMNS.map(title)];
  const scales = sparklineScales(runs);
  const rows = runs.map((run) => row(run, picked, scales));
  const body = table("table.runs", titles, rows, { style: widths });
  return h("section.card.group", { key: group.id, "aria-label": group.folder }, heading, body);
}

function title(column) {
  if (!column.key) return h("th", { class: column.name }, column.title);
  const order = view.get("sort", "name") === column.name ? view.get("order", "ascending") : null;
  const firstOrder = ["steps", "score", "speed"].includes(column.name) ? "descending" : "ascending";
  const next = { ascending: "descending", descending: "ascending" }[order] ?? firstOrder;
  const button = h("button", { onclick: () => view.set({ sort: column.name, order: next }) }, column.title);
  return h("th", { class: column.name, "aria-sort": order }, button);
}

function row(run, picked, scales) {
  const cells = COLUMNS.map((column) => h("td", { class: column.name }, column.cell(run, scales)));
  const props = { key: run.id, class: picked.has(run.id) && "picked" };
  return h("tr", props, h("td.pick", {}, pickBox([run], picked, run.name)), cells);
}

function pickBox(runs, picked, name) {
  const ids = runs.map((run) => run.id);
  function pick({ target }) {
    const others = [...picked].filter((id) => !ids.includes(id));
    view.set({ pick: target.checked ? [...others, ...ids] : others });
  }
  const checked = ids.every((id) => picked.has(id));
  return h("input", { type: "checkbox", "aria-label": `Select ${name}`, checked, onchange: pick });
}

function nameLink(run) {
  return h("a.run", { href: view.runLink(run.id), title: run.folder }, run.name);
}

function health(run) {
  const [first, ...others] = run.health;
  if (!first && run.error) return h("span.error", { title: run.error }, run.error);
  if (!first) return h("span.muted", {}, run.is_judged ? "Healthy" : "–");
  const more = { title: others.map(({ message }) => message).join("\n") };
  return [verdictTag(first), others.length > 0 && h("span.tag.warning", more, `+${others.length}`)];
}

function steps(run) {
  if (!run.budget) return h("span.muted", {}, "–");
  return [format.count(run.steps), h("span.muted", {}, ofBudget(run)), progressBar(run)];
}

function scores(run) {
  if (!hasSeveralTasks(run)) return format.number(run.score);
  return run.tasks.map(({ env, score }) => h("div.task", { title: env }, h("span.muted", {}, env), format.number(score)));
}

function settings(run) {
  const pair = ([key, value]) => [h("span.muted", {}, `${key} `), h("span.value", {}, value)];
  const pairs = Object.entries(run.settings).map((each) => h("span.setting", { title: each.join("=") }, pair(each)));
  return h("div", {}, pairs);
}

/** The lowest and highest score on each environment. On its own scale, a flat curve's noise would look like progress. */
function sparklineScales(runs) {
  const scales = new Map();
  for (const { env, sparkline: scores } of runs.flatMap((run) => run.tasks)) {
    const both = [...(scales.get(env) ?? []), ...scores];
    if (both.length) scales.set(env, [Math.min(...both), Math.max(...both)]);
  }
  return scales;
}

function sparklines({ tasks, health: verdicts }, scales) {
  return tasks.map((task) => sparkline(task.sparkline, verdicts, scales.get(task.env)));
}

function sparkline(scores, verdicts, scale) {
  if (scores.length < 2) return h("div.sparkline", {});
  const { width, height, margin } = SPARKLINE;
  const [low, high] = scale;
  const points = scores.map((score, index) => {
    const x = margin + ((width - 2 * margin) * index) / (scores.length - 1);
    const y = margin + (height - 2 * margin) * (high > low ? (high - score) / (high - low) : 0.5);
    return [x.toFixed(1), y.toFixed(1)];
  });
  const [cx, cy] = points.at(-1);
  const props = {
    viewBox: `0 0 ${width} ${height}`,
    class: verdicts.length > 0 && "warning",
    role: "img",
    "aria-label": `The score went from ${format.number(scores[0])} to ${format.number(scores.at(-1))}`,
  };
  return h("svg.sparkline", props, h("path", { d: `M${points.join("L")}` }), h("circle", { cx, cy, r: 2 }));
}
