// Draws curves with Plotly. It gets only numbers and colours, since it would read a name as markup.

import { Failure } from "../api.js";

const COLORS = 10; // --series-0 and so on, in theme.css
const DASHES = ["solid", "dash", "dot", "dashdot"];
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: "autosize", showAxisRangeEntryBoxes: false };
const TOUCH = matchMedia("(pointer: coarse)");

let loading;

/** Plotly is large, so the page is drawn first. */
export function loadPlotly() {
  loading ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: "static/plotly.min.js", onload: resolve });
    script.onerror = () => {
      loading = null;
      script.remove();
      reject(new Failure());
    };
    document.head.append(script);
  });
  return loading;
}

export function lineStyle(index) {
  return { color: themed(`series-${index % COLORS}`), dash: DASHES[Math.floor(index / COLORS) % DASHES.length] };
}

export function publishedStyle(index) {
  return { color: themed("muted"), dash: DASHES[(index + 1) % DASHES.length] };
}

function themed(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** Each of `series` and `published` has a `style`. `unit` divides the x axis. */
export function plot(element, { series, published, equalAt, range, isLog, isLarge, xTitle, unit }) {
  const line = (x, y, style, others) => ({
    x: x.map((each) => each && each / unit),
    y,
    mode: y.filter((each) => each != null).length === 1 ? "markers" : "lines",
    line: style,
    marker: { color: style.color },
    hoverinfo: "skip",
    ...others,
  });
  const band = (each, color) => line(...outline(each), { width: 0 }, { fill: "toself", fillcolor: `${color}22` });
  const grey = themed("muted");
  const traces = [
    ...(published.length ? [band(envelope(published), grey)] : []),
    ...published.map(({ x, mean, style }) => line(x, mean, { ...style, width: 1.1 })),
    ...series.filter((each) => each.low).map((each) => band(each, each.style.color)),
    ...series.flatMap(({ x, ahead, style }) => ahead.map((y) => line(x, y, { ...style, width: 1 }, { opacity: 0.55 }))),
    ...series.map(({ x, mean, style }) => line(x, mean, { ...style, width: 1.8 }, { hoverinfo: "none" })),
  ];
  const axis = { gridcolor: themed("grid"), zeroline: false, exponentformat: "SI", minexponent: 3, automargin: true };
  const layout = {
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: 44, r: 12, t: 6, b: xTitle ? 38 : 22 },
    font: { family: themed("font"), size: 11, color: grey },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    dragmode: (isLarge || !TOUCH.matches) && "zoom", // or a finger could not scroll past the small charts
    hovermode: "x",
    hoverdistance: -1,
    shapes: equalAt == null ? [] : [marker(equalAt / unit, grey)],
    xaxis: {
      ...axis,
      range: range.map((each) => each / unit),
      title: { text: xTitle, standoff: 6 },
      tickformat: range[1] / unit >= 1000 ? "~s" : "",
      showgrid: false,
      showline: true,
      linecolor: themed("border"),
      ticks: "outside",
      ticklen: 4,
      tickcolor: themed("border"),
      showspikes: true,
      spikemode: "across",
      spikedash: "solid",
      spikethickness: -1,
      spikecolor: grey,
    },
    yaxis: {
      ...axis,
      range: isLog ? undefined : constantRange(traces),
      type: isLog ? "log" : "linear",
      fixedrange: true,
      nticks: 7,
      ticklabelstandoff: 4,
    },
  };
  return Plotly.react(element, traces, layout, CONFIG);
}

/** From the lowest to the highest of some bands that have the same `x`. */
function envelope(bands) {
  const extreme = (column, pick) =>
    bands[0].x.map((_, index) => {
      const values = bands.map((band) => band[column][index]).filter((value) => value != null);
      return values.length ? pick(...values) : null;
    });
  return { x: bands[0].x, low: extreme("low", Math.min), high: extreme("high", Math.max) };
}

/** The way along the lows and back along the highs, for each stretch between gaps. */
function outline({ x, low, high }) {
  const stretches = [[]];
  low.forEach((value, index) => (value == null ? stretches.push([]) : stretches.at(-1).push(index)));
  const around = (there, back) =>
    stretches.flatMap((indices) => [
      ...indices.map((i) => there[i]),
      ...indices.toReversed().map((i) => back[i]),
      null,
    ]);
  return [around(x, x), around(low, high)];
}

/** Plotly would show a constant, such as a learning rate of 0.0001, between -1 and 1. */
function constantRange(traces) {
  const values = new Set(traces.flatMap((trace) => trace.y));
  const [value] = values;
  return values.size === 1 && value ? [Math.min(0, 2 * value), Math.max(0, 2 * value)] : undefined;
}

function marker(x, color) {
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color, width: 1, dash: "dash" } };
}
