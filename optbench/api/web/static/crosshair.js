// Reads every curve of a chart at one place, by mouse, touch or the arrow keys.
"use strict";

class Crosshair {
  #curves = new Map();
  #stops = [];
  #at = null;

  constructor(chart) {
    this.chart = chart;
    this.rule = element("div", { className: "crosshair", hidden: true });
    this.place = chart.figure.querySelector(".place");
    const { plot } = chart;
    for (const type of ["pointerdown", "pointermove"]) plot.addEventListener(type, (event) => this.#follow(event));
    plot.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && this.#read(null));
    plot.addEventListener("keydown", (event) => this.#step(event));
  }

  /** The layers that it can read: lines and dots that are functions of a number. */
  static layersOf(spec) {
    const layers = spec.layer ?? [];
    const isReadable = ({ mark, encoding }) =>
      ["line", "circle"].includes(mark.type) && encoding.x?.type === "quantitative" && encoding.y?.field === "y";
    return layers.some(({ encoding }) => encoding?.order) ? [] : layers.filter(isReadable);
  }

  get isUsable() {
    return this.#curves.size > 0;
  }

  /** Call this whenever the chart was drawn anew. It stays where it was. */
  load(spec) {
    const layers = Crosshair.layersOf(spec);
    const rows = layers.flatMap((layer) => spec.datasets[(layer.data ?? spec.data).name]);
    this.#curves = Map.groupBy(rows.toSorted((a, b) => a.x - b.x), (row) => row.name);
    this.#stops = [...new Set(rows.map((row) => row.x))].sort((a, b) => a - b);
    this.along = layers[0]?.encoding.x.title;
    this.isShare = Boolean(layers[0]?.encoding.y.axis?.format?.endsWith("%"));
  }

  show() {
    this.#read(this.#at);
  }

  #stopsInView() {
    const [low, high] = this.chart.view.scale("x").domain();
    return this.#stops.filter((x) => low <= x && x <= high);
  }

  static #nearest(items, distance) {
    return items.reduce((best, item) => (Math.abs(distance(item)) < Math.abs(distance(best)) ? item : best), items[0]);
  }

  #follow(event) {
    if (!this.isUsable) return;
    const [scale, pointer] = [this.chart.view.scale("x"), this.chart.pixelOf(event)];
    this.#read(Crosshair.#nearest(this.#stopsInView(), (x) => scale(x) - pointer.x) ?? null, pointer.y);
  }

  #step(event) {
    const stride = { ArrowLeft: -1, ArrowRight: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity }[event.key];
    if (event.key === "Escape") this.#read(null);
    if (!this.isUsable || !stride || event.shiftKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    const stops = this.#stopsInView();
    const from = this.#at === null ? -1 : stops.findLastIndex((x) => x <= this.#at);
    this.#read(stops[Math.min(Math.max(from + stride, 0), stops.length - 1)] ?? null);
  }

  #text(value) {
    if (this.isShare) return `${(100 * value).toFixed(2)}%`;
    const isPlain = value === 0 || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e4);
    return isPlain ? value.toPrecision(4) : value.toExponential(2).replace("+", "");
  }

  /** Of each curve that has got to `at`, the row there, or else the nearest. */
  #rowsAt(at) {
    return [...this.#curves]
      .filter(([name, rows]) => rows[0].x <= at && at <= rows.at(-1).x && !this.chart.legend.isHidden(name))
      .map(([, rows]) => Crosshair.#nearest(rows, (row) => row.x - at))
      .filter((row) => (row.value ?? row.y) !== null);
  }

  #read(at, pointerY) {
    const { view, legend } = this.chart;
    this.#at = at;
    const isInView = at !== null && this.isUsable && this.#stopsInView().length > 0;
    const left = isInView ? view.scale("x")(at) : -1;
    this.rule.hidden = left < 0 || left > view.width() + 1;
    const rows = this.rule.hidden ? [] : this.#rowsAt(at);
    const height = (row) => (row.y === null ? Infinity : view.scale("y")(row.y));
    const nearest = pointerY === undefined ? null : Crosshair.#nearest(rows, (row) => height(row) - pointerY);
    const reading = (row) => (row.x === at ? "" : "≈") + this.#text(row.value ?? row.y);
    legend.read(new Map(rows.map((row) => [row.name, reading(row)])), nearest?.name);
    this.place.textContent = this.rule.hidden ? "" : `${this.along} ${at.toLocaleString("en", { maximumSignificantDigits: Number.isInteger(at) ? 21 : 5 })}`;
    this.rule.style.left = `${left}px`;
    const dots = rows.filter((row) => height(row) >= 0 && height(row) <= view.height()).map((row) => {
      const dot = element("i");
      Object.assign(dot.style, { left: `${view.scale("x")(row.x) - left}px`, top: `${height(row)}px`, background: view.scale("color")(row.name) });
      return dot;
    });
    this.rule.replaceChildren(...dots);
  }
}
