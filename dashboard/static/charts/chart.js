// How a view asks for a chart, and the controls that all its charts share.

import { h } from "../dom.js";
import { checkbox, choice, menu } from "../parts.js";
import * as view from "../view.js";
import "./curve-chart.js";

const AXES = [
  ["steps", "Steps"],
  ["seconds", "Time"],
];
const SMOOTHING = [["", "As logged"], ...[5, 20, 100, 1000].map((size) => [`${size}`, `Mean of ${size}`])];
const METRIC_NAMES = new Map([
  ["score", "Score"],
  ["eval/score", "Evaluation score"],
]);

export function metricName(metric) {
  return METRIC_NAMES.get(metric) ?? metric;
}

export function chartControls() {
  return [
    choice("axis", "Horizontal axis", AXES),
    menu("smooth", "Smoothing", SMOOTHING),
    checkbox("log", "Log scale"),
  ];
}

/**
 * Charts of one `subject` share their zoom, and `env` picks one of a run's tasks.
 * The other options are `title`, `subtitle`, `isLarge` and `compares`.
 */
export function chart(runs, subject, { metric, env, lines = "runs", ...options }) {
  const axis = view.get("axis") === "seconds" ? "seconds" : "steps";
  const zoomName = `zoom.${axis}.${subject}`;
  const ids = runs.map((run) => run.id).join();
  const [start, end] = view.all(zoomName);
  const hidden = options.compares ? view.all("hide").join("\n") : "";
  const query = { runs: ids, env, metric, axis, lines, smooth: view.get("smooth"), hidden, start, end };
  // The seconds tell a run from one that has overwritten it, and has got as far.
  const progress = runs.map((run) => [run.state, run.steps, run.seconds, run.health.length]);
  const looks = [view.get("log"), document.documentElement.dataset.theme];
  return h("curve-chart", { key: [metric, env].join(), spec: { ...options, zoomName, query, progress, looks } });
}
