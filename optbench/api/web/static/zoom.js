// Zooming and panning. A gesture moves the axes at once; when it rests, its limits go into the
// address, and the server sends the points that lie within them.
"use strict";

class Zoom {
  static LIMITS = ["x_min", "x_max", "y_min", "y_max"];
  static #LEAST_DRAG = 12; // pixels
  static #REST_MILLISECONDS = 250;

  #pointers = new Map();
  #moved = new Set();
  #resting = null;
  #whole = {};

  constructor(chart) {
    this.chart = chart;
    this.box = element("div", { className: "selection", hidden: true });
    const { plot, figure } = chart;
    plot.addEventListener("pointerdown", (event) => this.#press(event));
    plot.addEventListener("pointermove", (event) => this.#drag(event));
    for (const type of ["pointerup", "pointercancel"]) plot.addEventListener(type, (event) => this.#release(event));
    // One finger may scroll the page. Two belong to the chart.
    plot.addEventListener("touchmove", (event) => event.touches.length > 1 && event.preventDefault());
    plot.addEventListener("wheel", (event) => this.#wheel(event));
    plot.addEventListener("keydown", (event) => this.#key(event));
    plot.addEventListener("dblclick", () => this.#reset());
    figure.querySelector(".reset").addEventListener("click", () => this.#reset());
  }

  /** Let signals override the spec's numeric axes. */
  prepare(spec) {
    const layers = spec.layer ?? [];
    this.axes = ["x", "y"].filter((axis) => layers.some(({ encoding }) => encoding?.[axis]?.type === "quantitative"));
    spec.params = ["x", "y"].map((axis) => ({ name: `${axis}Domain`, value: null }));
    for (const { mark, encoding } of layers) {
      const own = this.axes.filter((axis) => encoding?.[axis]?.field);
      for (const axis of own) (encoding[axis].scale ??= {}).domainRaw = { expr: `${axis}Domain` };
      if (own.length === this.axes.length) mark.clip ??= { expr: "xDomain != null || yDomain != null" };
    }
  }

  load(view) {
    this.#whole = Object.fromEntries(this.axes.map((axis) => [axis, view.scale(axis).domain()]));
  }

  get isBusy() {
    return this.#pointers.size > 0 || this.#resting !== null;
  }

  /** Put the axes where the address says. */
  async show() {
    const { view, choices } = this.chart;
    for (const [axis, whole] of Object.entries(this.#whole)) {
      const limits = [choices.get(`${axis}_min`), choices.get(`${axis}_max`)];
      const domain = limits.map((limit, end) => Number(limit ?? whole[end]));
      const fits = domain[0] < domain[1] && domain.every((end) => Number.isFinite(view.scale(axis)(end)));
      view.signal(`${axis}Domain`, fits && limits.some(Boolean) ? domain : null);
    }
    await view.runAsync();
  }

  /** Under a curve the vertical axis fits itself, until it is given limits. */
  get #following() {
    const isFitted = this.chart.crosshair.isUsable && !this.chart.choices.has("y_min") && !this.#moved.has("y");
    return this.axes.filter((axis) => axis === "x" || !isFitted);
  }

  /** Each end of the axis takes the value that is now at `pixelOf` its own place. */
  #move(axis, pixelOf) {
    const scale = this.chart.view.scale(axis);
    const domain = scale.range().map((pixel) => scale.invert(pixelOf(pixel)));
    const isRoomy = domain[1] - domain[0] > 1e-9 * Math.abs(domain[0]);
    if (!isRoomy || !domain.every((end) => Number.isFinite(scale(end)))) return;
    this.#moved.add(axis);
    this.chart.view.signal(`${axis}Domain`, domain);
  }

  /** What is at the pixel `from` goes to `to`, and grows by `factor`. */
  #shift(from, to, factor = 1) {
    for (const axis of this.#following) this.#move(axis, (pixel) => from[axis] + (pixel - to[axis]) / factor);
    this.#settle(Zoom.#REST_MILLISECONDS);
  }

  #settle(milliseconds) {
    this.chart.view.run();
    this.chart.crosshair.show();
    clearTimeout(this.#resting);
    this.#resting = setTimeout(() => {
      this.#resting = null;
      const limits = [...this.#moved].flatMap((axis) => {
        const [low, high] = this.chart.view.signal(`${axis}Domain`);
        const brief = (end) => Number(end.toPrecision(4 + Math.max(0, Math.ceil(Math.log10(Math.abs(end) / (high - low))))));
        return [[`${axis}_min`, brief(low)], [`${axis}_max`, brief(high)]];
      });
      this.#moved.clear();
      this.chart.choose(Object.fromEntries(limits));
    }, milliseconds);
  }

  #reset() {
    clearTimeout(this.#resting);
    this.#resting = null;
    this.#moved.clear();
    this.chart.choose(Object.fromEntries(Zoom.LIMITS.map((name) => [name, null])));
  }

  #press(event) {
    if (!this.chart.view || event.button !== 0) return;
    const at = this.chart.pixelOf(event);
    this.#pointers.set(event.pointerId, { start: at, at, selects: event.pointerType === "mouse" && !event.shiftKey });
    this.chart.plot.setPointerCapture(event.pointerId);
  }

  #drag(event) {
    const pointer = this.#pointers.get(event.pointerId);
    if (!pointer) return;
    const before = pointer.at;
    pointer.at = this.chart.pixelOf(event);
    const other = [...this.#pointers.values()].find((each) => each !== pointer);
    if (other) {
      const middle = ({ x, y }) => ({ x: (x + other.at.x) / 2, y: (y + other.at.y) / 2 });
      const apart = ({ x, y }) => Math.max(Math.hypot(x - other.at.x, y - other.at.y), 1);
      this.#shift(middle(before), middle(pointer.at), apart(pointer.at) / apart(before));
    } else if (pointer.selects) this.#showSelection(this.#selection(pointer));
    else if (event.pointerType === "mouse") this.#shift(before, pointer.at);
  }

  /** The span of pixels on each axis along which the pointer was dragged far enough. */
  #selection({ start, at }) {
    const size = { x: this.chart.view.width(), y: this.chart.view.height() };
    const spans = this.axes.map((axis) => {
      const ends = [start[axis], at[axis]].map((pixel) => Math.min(Math.max(pixel, 0), size[axis]));
      return [axis, ends.sort((a, b) => a - b)];
    });
    return Object.fromEntries(spans.filter(([, [from, to]]) => to - from >= Zoom.#LEAST_DRAG));
  }

  #showSelection({ x, y }) {
    const { view } = this.chart;
    const [[left, right], [top, bottom]] = [x ?? [0, view.width()], y ?? [0, view.height()]];
    this.box.hidden = !x && !y;
    Object.assign(this.box.style, { left: `${left}px`, top: `${top}px`, width: `${right - left}px`, height: `${bottom - top}px` });
  }

  #release(event) {
    const pointer = this.#pointers.get(event.pointerId);
    this.#pointers.delete(event.pointerId);
    this.box.hidden = true;
    if (!pointer) return;
    const selection = pointer.selects && event.type === "pointerup" ? this.#selection(pointer) : {};
    for (const [axis, [from, to]] of Object.entries(selection)) {
      this.#move(axis, (pixel) => (pixel === 0 ? from : to));
    }
    this.#settle(0);
  }

  #wheel(event) {
    if (!this.chart.view || !(event.ctrlKey || event.metaKey)) return; // a trackpad's pinch has Ctrl too
    event.preventDefault();
    const at = this.chart.pixelOf(event);
    this.#shift(at, at, Math.exp(-Math.min(Math.max(event.deltaY, -30), 30) / 100));
  }

  #key(event) {
    const { view, crosshair } = this.chart;
    if (!view || event.ctrlKey || event.metaKey || event.altKey) return;
    const [width, height] = [view.width(), view.height()];
    const at = { x: crosshair.rule.hidden ? width / 2 : crosshair.rule.offsetLeft, y: height / 2 };
    const factor = { "+": 2, "=": 2, "-": 0.5 }[event.key];
    const way = event.shiftKey && { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    if (factor) this.#shift(at, at, factor);
    else if (way) this.#shift(at, { x: at.x + (way[0] * width) / 5, y: at.y + (way[1] * height) / 5 });
    else if (event.key === "0") this.#reset();
    else return;
    event.preventDefault();
  }
}
