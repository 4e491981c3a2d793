// The comparison of runs: a chart for each environment, since scores of different ones do not share a scale.

import { chart, chartControls, metricName } from "./charts/chart.js";
import { h } from "./dom.js";
import { filterBar, filtered, nothingMatches, selected } from "./filters.js";
import * as format from "./format.js";
import { choice, hasSeveralTasks, menu, notice } from "./parts.js";
import * as view from "./view.js";

const LINES = [
  ["variants", "Variants"],
  ["runs", "Single runs"],
];

export function curves({ runs, groups, metrics }) {
  const picked = selected(runs);
  const shown = filtered(picked.length ? picked : runs);
  if (!shown.length) return [filterBar(runs, groups), nothingMatches()];
  const metric = view.get("metric", "score");
  const lines = view.get("lines", "variants");
  const options = [...new Set(["score", ...metrics, metric])].map((name) => [name, metricName(name)]);
  const begun = shown.filter((run) => run.env && run.steps > 0);
  const envs = [...new Set(begun.flatMap((run) => run.tasks.map((task) => task.env)))].sort(format.compareNames);
  const panels = envs.map((env) => {
    const members = begun.filter((run) => run.tasks.some((task) => task.env === env));
    const subtitle = metricName(metric) + (members.some(hasSeveralTasks) ? ", by the steps taken in this task" : "");
    const spec = { metric, env, lines, title: env, subtitle, isLarge: true, compares: true };
    return h("section.card", { key: env, "aria-label": env }, chart(members, env, spec));
  });
  return [
    filterBar(runs, groups),
    h("div.toolbar", {}, menu("metric", "Metric", options), choice("lines", "Lines", LINES), chartControls()),
    panels.length
      ? h("div.panels", {}, panels)
      : notice("No curves yet", h("p", {}, "They appear when these runs have taken their first steps.")),
  ];
}
