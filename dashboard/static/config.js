// A run's config, alone or beside another run's.

import { h } from "./dom.js";
import * as format from "./format.js";
import { checkbox, menu, table } from "./parts.js";
import * as view from "./view.js";

export function configCard(run, runs, { config, beside }) {
  if (!Object.keys(config).length) return null;
  const others = runs.filter((each) => each.id !== run.id && each.env);
  const options = others.map((each) => [each.id, each.folder]).sort(([, a], [, b]) => format.compareNames(a, b));
  const other = beside && others.find((each) => each.id === beside.id);
  const heading = h(
    "header",
    {},
    h("h2", {}, "Config"),
    others.length > 0 && menu("beside", "Compare with", [["", "No other run"], ...options]),
    other && checkbox("same", "Show equal settings too"),
  );
  const body = other ? comparison([run.name, other.name], config, beside.config) : listing(config);
  return h("section.card.config", { "aria-label": "Config" }, heading, body);
}

function listing(config) {
  const pair = ([key, value]) => h("div", { key }, h("dt", {}, key), h("dd", {}, value));
  return h("dl", {}, Object.entries(config).map(pair));
}

function comparison(names, ours, theirs) {
  const differs = (key) => ours[key] !== theirs[key];
  const keys = Object.keys({ ...ours, ...theirs }).filter((key) => view.get("same") || differs(key));
  if (!keys.length) return h("p.muted", {}, "The two runs have the same settings.");
  const row = (key) => {
    const values = [ours, theirs].map((config) => h("td", {}, config[key] ?? h("span.muted", {}, "not set")));
    return h(
      "tr",
      { key, class: view.get("same") && differs(key) && "differs" },
      h("th", { scope: "row" }, key),
      values,
    );
  };
  const titles = ["Setting", ...names].map((name) => h("th", {}, name));
  return table("table", titles, keys.map(row));
}
