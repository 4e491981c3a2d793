// The table under a chart. It ranks the lines where all of them have a value, or shows their values under the pointer.

import { h } from "../dom.js";
import * as format from "../format.js";
import { table, verdictTag } from "../parts.js";
import * as view from "../view.js";

const ROUNDING = 1e-6; // of seconds that were drawn as minutes or hours

/** A line's value at the last point up to `x`, or null outside the line. */
export function valueAt(line, column, x) {
  const index = line.x.findLastIndex((each) => each <= x + ROUNDING);
  return x > line.x.at(-1) + ROUNDING ? null : (line[column]?.[index] ?? null);
}

export function position(x, axis) {
  return axis === "seconds" ? format.duration(x) : `${format.count(x)} steps`;
}

export function legend({ series, published, equal_steps: equalSteps }, axis, hovered) {
  const atEqual = equalSteps == null ? "At the end" : `At ${position(equalSteps, "steps")}`;
  const read = (line, column) => (hovered == null ? line.at_equal[column] : valueAt(line, column, hovered));
  const hasBands = [...series, ...published].some((line) => line.seeds > 1);
  const columns = [
    [
      "label",
      series.length > 1 ? "Highest first" : "Line",
      (line) => (line.credit ? publishedName(line) : lineName(line)),
    ],
    hasBands && ["seeds", "Seeds", seeds],
    ["value", hovered == null ? atEqual : `At ${position(hovered, axis)}`, (line) => format.number(read(line, "mean"))],
    hasBands && ["spread", "Lowest to highest", (line) => spread(read(line, "low"), read(line, "high"))],
    equalSteps != null && series.length > 1 && ["latest", "Latest", (line) => format.number(line.latest)],
  ].filter(Boolean);
  const rank = (line) => line.at_equal.mean ?? -Number.MAX_VALUE;
  const lines = [...series.toSorted((a, b) => rank(b) - rank(a)), ...published];
  const titles = columns.map(([name, title]) => h("th", { class: name }, title));
  const cells = (line) => columns.map(([name, , cell]) => h("td", { class: name }, cell(line)));
  const rows = lines.map((line) => h("tr", { key: line.name }, cells(line)));
  return h("div.legend", {}, table("table", titles, rows));
}

/** Says so if some are too far behind to be compared. */
function seeds(line) {
  const counted = line.at_equal.seeds;
  return [counted > 0 && counted < line.seeds && `${counted} of `, format.count(line.seeds)];
}

function spread(low, high) {
  return low == null || low === high ? "–" : `${format.number(low)} to ${format.number(high)}`;
}

function swatch({ style: { color, dash } }) {
  const stroke = { solid: "solid", dot: "dotted" }[dash] ?? "dashed";
  return h("span.swatch", { style: { color, "border-top-style": stroke } });
}

function lineName(line) {
  if (view.get("run")) return [h("span.key", {}, swatch(line)), "This run"];
  const toggle = {
    title: "Show or hide this line",
    "aria-label": `Show ${line.name}`,
    "aria-pressed": !line.is_hidden,
    onclick: () => view.toggle("hide", line.name),
  };
  const name = line.run ? h("a", { href: view.runLink(line.run) }, line.name) : h("span", {}, line.name);
  return [h("button.key", toggle, swatch(line)), name, line.health.map((verdict) => [" ", verdictTag(verdict)])];
}

function publishedName(line) {
  const name = h("span.muted", { title: line.credit }, `Published: ${line.name}`);
  return [h("span.key", {}, swatch(line)), name];
}
