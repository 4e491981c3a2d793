// The comparison of runs: a chart for each environment, since scores of different ones do not share a scale.

import { chart, chartControls, metricName } from "./charts/chart.js";
import { h } from "./dom.js";
import { filterBar, filtered, nothingMatches, selected } from "./filters.js";
import * as format from "./format.js";
import { choice, menu, notice } from "./parts.js";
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
  const byEnv = [...Map.groupBy(begun, (run) => run.env)].sort(([a], [b]) => format.compareNames(a, b));
  const panels = byEnv.map(([env, members]) => {
    const spec = { metric, lines, title: env, subtitle: metricName(metric), isLarge: true, compares: true };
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
