// The table under a chart. It ranks the lines where all of them have a value, or shows their values under the pointer.

import { h } from "../dom.js";
import * as format from "../format.js";
import { verdictTag } from "../parts.js";
import * as view from "../view.js";

/** A line's value at the last point up to `x`, or null outside the line. */
export function valueAt(line, column, x) {
  return x > line.x.at(-1) ? null : (line[column]?.[line.x.findLastIndex((each) => each <= x)] ?? null);
}

export function position(x, axis) {
  return axis === "seconds" ? format.duration(x) : `${format.count(x)} steps`;
}

export function legend({ series, published, equal_steps: equalSteps }, axis, hovered) {
  const atEqual = equalSteps == null ? "At the end" : `At ${position(equalSteps, "steps")}`;
  const titles = h(
    "tr",
    {},
    h("th", {}, series.length > 1 ? "Highest first" : "Line"),
    h("th.seeds", {}, "Seeds"),
    h("th.value", {}, hovered == null ? atEqual : `At ${position(hovered, axis)}`),
    h("th.spread", {}, "Lowest to highest"),
  );
  const rank = (line) => line.at_equal.mean ?? -Number.MAX_VALUE;
  const rows = [
    series.toSorted((a, b) => rank(b) - rank(a)).map((line) => row(line, lineName(line), hovered)),
    published.map((line) => row(line, publishedName(line), hovered)),
  ];
  return h("div.legend", {}, h("table", {}, h("thead", {}, titles), h("tbody", {}, rows)));
}

function row(line, name, hovered) {
  const read = (column) => (hovered == null ? line.at_equal[column] : valueAt(line, column, hovered));
  const [mean, low, high] = ["mean", "low", "high"].map(read);
  const counted = (hovered == null ? line.at_equal.seeds : null) ?? line.seeds;
  return h(
    "tr",
    { key: line.name },
    h("td", {}, h("div.line", {}, name)),
    h("td.seeds", {}, counted < line.seeds && `${counted} of `, format.count(line.seeds)),
    h("td.value", {}, format.number(mean)),
    h("td.spread", {}, low == null || counted < 2 ? "–" : `${format.number(low)} to ${format.number(high)}`),
  );
}

function lineName(line) {
  const { color, dash } = line.style;
  const stroke = { solid: "solid", dot: "dotted" }[dash] ?? "dashed";
  const swatch = h("span.swatch", { style: { color, "border-top-style": stroke } });
  const props = {
    title: "Show or hide this line",
    "aria-pressed": !view.all("hide").includes(line.name),
    onclick: () => view.toggle("hide", line.name),
  };
  return [
    h("button", props, swatch, line.name),
    line.health.map(verdictTag),
    line.run && !view.get("run") && h("a", { href: view.runLink(line.run), "aria-label": `Open ${line.name}` }, "Open"),
  ];
}

function publishedName(line) {
  return h("span.muted", { title: line.credit }, h("span.swatch.published"), `Published: ${line.name}`);
}
