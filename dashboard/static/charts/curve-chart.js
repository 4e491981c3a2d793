// A chart that fetches its own curves, while it is on the screen and whenever its runs have moved on.
// The zoom is part of the view, and the server reduces the curves anew for each range, so zooming in shows more detail.

import * as api from "../api.js";
import { h, render } from "../dom.js";
import * as format from "../format.js";
import * as view from "../view.js";
import { legend, position, valueAt } from "./legend.js";
import { lineStyle, loadPlotly, plot, publishedStyle } from "./plot.js";

const TIME_UNITS = [
  [3600, "hours"],
  [60, "minutes"],
  [1, "seconds"],
];
// The new ends of the range after each key, as fractions of the old range.
const KEYS = { "+": [0.25, 0.75], "=": [0.25, 0.75], "-": [-0.5, 1.5], ArrowLeft: [-0.2, 0.8], ArrowRight: [0.2, 1.2] };

class CurveChart extends HTMLElement {
  #spec;
  #data;
  #problem;
  #fetched; // what #data answers
  #drawn; // what the plot shows
  #hovered;
  #isVisible = false;
  #isBusy = false;
  #isDragged = false;
  #styles = new Map(); // a line keeps its colour while others come and go
  #visibility = new IntersectionObserver((entries) => this.#setVisible(entries.at(-1).isIntersecting), {
    rootMargin: "200px",
  });
  #size = new ResizeObserver(() => this.#update());

  set spec(spec) {
    this.#spec = spec;
    this.#renderText();
    this.#update();
  }

  connectedCallback() {
    this.#visibility.observe(this);
    this.#size.observe(this);
  }

  disconnectedCallback() {
    this.#visibility.disconnect();
    this.#size.disconnect();
    this.#isVisible = false;
    this.#drawn = null;
    window.Plotly?.purge(this.#area);
  }

  get #area() {
    return this.querySelector("plot-area");
  }

  get #hasLegend() {
    return this.#spec.compares || this.#data?.published.length > 0;
  }

  #setVisible(isVisible) {
    this.#isVisible = isVisible;
    this.#update();
  }

  async #update() {
    if (!this.#isVisible || this.#isBusy) return;
    const spec = this.#spec;
    this.#isBusy = true;
    try {
      await Promise.all([this.#fetch(spec), loadPlotly()]);
      this.#problem = null;
      if (this.#isVisible && !this.#isDragged) await this.#draw(spec);
    } catch (error) {
      if (!(error instanceof api.Failure)) throw error;
      this.#problem = error.isRefusal ? error.message : null; // the page reports a lost server
    } finally {
      this.#isBusy = false;
    }
    this.#renderText();
    if (spec !== this.#spec) this.#update();
  }

  async #fetch({ query, progress }) {
    const wanted = JSON.stringify([query, progress]);
    if (wanted === this.#fetched) return;
    this.#data = await api.get("curves", query);
    this.#fetched = wanted;
  }

  async #draw({ query, looks, isLarge }) {
    const wanted = JSON.stringify([this.#fetched, looks, this.clientWidth]);
    const { series, published, range, equal_steps: equalSteps } = this.#data;
    this.#assignStyles(series);
    published.forEach((line, index) => (line.style = publishedStyle(index)));
    if (wanted === this.#drawn) return;
    const [seconds, timeTitle] = TIME_UNITS.find(([each]) => range[1] >= 3 * each) ?? TIME_UNITS.at(-1);
    const [unit, xTitle] = query.axis === "seconds" ? [seconds, timeTitle] : [1, isLarge ? "steps" : ""];
    const area = await plot(this.#area, {
      series: series.filter((line) => !line.is_hidden),
      published,
      equalAt: series.length > 1 && query.axis === "steps" && equalSteps < range[1] ? equalSteps : null,
      range,
      isLog: Boolean(view.get("log")),
      isLarge,
      xTitle,
      unit,
    });
    this.#drawn = wanted;
    this.#listen(area, unit);
  }

  #assignStyles(series) {
    const names = new Set(series.map((line) => line.name));
    this.#styles = new Map([...this.#styles].filter(([name]) => names.has(name)));
    const taken = new Set(this.#styles.values());
    const free = series.map((_, index) => index).filter((index) => !taken.has(index));
    for (const line of series) {
      if (!this.#styles.has(line.name)) this.#styles.set(line.name, free.shift());
      line.style = lineStyle(this.#styles.get(line.name));
    }
  }

  #listen(area, unit) {
    const handlers = {
      plotly_hover: ({ points: [{ x }] }) => this.#hover(x * unit),
      plotly_unhover: () => this.#hover(null),
      plotly_doubleclick: () => this.#zoom(null),
      plotly_relayout: (change) => {
        const isZoom = Object.keys(change).some((name) => name.startsWith("xaxis.range["));
        if (isZoom) this.#zoom(area.layout.xaxis.range.map((end) => end * unit));
      },
    };
    for (const [name, handler] of Object.entries(handlers)) {
      area.removeAllListeners(name);
      area.on(name, handler);
    }
  }

  #hover(x) {
    this.#hovered = x;
    this.#renderText();
  }

  #zoom(range) {
    this.#drawn = null;
    view.set({ [this.#spec.zoomName]: range?.map((end) => `${Number(Math.max(end, 0).toPrecision(7))}`) });
  }

  #onKey(event) {
    if (!this.#data || event.ctrlKey || event.metaKey || event.altKey) return;
    const { start, end } = this.#spec.query;
    const [low, high] = end ? [Number(start), Number(end)] : this.#data.range;
    if (event.key in KEYS) this.#zoom(KEYS[event.key].map((fraction) => low + fraction * (high - low)));
    else if (event.key === "0") this.#zoom(null);
    else return;
    event.preventDefault();
  }

  /** Drawing in the middle of a drag would end it. */
  #onPress() {
    this.#isDragged = true;
    const released = new AbortController();
    for (const name of ["pointerup", "pointercancel"]) {
      addEventListener(name, () => released.abort(), { signal: released.signal });
    }
    released.signal.onabort = () => (this.#isDragged = false);
  }

  #renderText() {
    const { title, subtitle, isLarge, query } = this.#spec;
    const series = this.#data?.series ?? [];
    const isEmpty = this.#data && !series.length;
    const message = this.#problem ?? (isEmpty ? "Nothing is logged for this yet" : !this.#data && "Loading…");
    const area = h("plot-area", {
      tabindex: 0,
      role: "application",
      "aria-label": `Chart of ${title}. Plus and minus zoom, the arrows pan, and 0 shows all.`,
      onkeydown: (event) => this.#onKey(event),
      onpointerdown: () => this.#onPress(),
    });
    const heading = h(
      "header",
      {},
      h(isLarge ? "h2" : "h3", { title }, title),
      subtitle && h("span.muted", {}, subtitle),
      isLarge && query.end && h("button", { onclick: () => this.#zoom(null) }, "Reset zoom"),
      !this.#hasLegend && series.length > 0 && this.#readout(series[0]),
    );
    render(this, [
      heading,
      h("div.frame", { class: message && "blank" }, area, message && h("p.muted", {}, message)),
      this.#hasLegend && series[0]?.style && legend(this.#data, query.axis, this.#hovered),
    ]);
  }

  #readout(line) {
    if (this.#hovered == null) return !this.#spec.isLarge && h("span.readout", {}, format.number(line.latest));
    const where = h("span.muted", {}, ` at ${position(this.#hovered, this.#spec.query.axis)}`);
    return h("span.readout", {}, format.number(valueAt(line, "mean", this.#hovered)), where);
  }
}

customElements.define("curve-chart", CurveChart);
