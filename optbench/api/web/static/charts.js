// Draws each <figure> from the Vega-Lite spec at its `data-source`, or from the one inside it.
// A figure that has to ask the server waits until it is near the screen, or is to be printed.
// In the address, `NAME=` is a choice for every chart, and `ID.NAME=` one for the figure with that id.
"use strict";

window.charts = (() => {
  const EMBEDDING = {
    ast: true, // interpret expressions, since the content security policy forbids eval
    renderer: "svg",
    actions: false,
    defaultStyle: false,
    tooltip: { disableDefaultStyle: true },
  };
  const SHARED = ["x", "configs", "scale", "smooth", "hide"];
  const [HEIGHT, PADDING] = [240, 4];
  const NEAR = "200px";

  let isPrinting = false;

  /** A browser prints as soon as its listeners return, so it would not wait for `fetch`. */
  async function fetchBlocking(source) {
    const request = new XMLHttpRequest();
    request.open("GET", source, false);
    request.send();
    return { ok: request.status === 200, status: request.status, text: () => request.responseText };
  }

  class Chart {
    #turn = 0;
    #asked = null;
    #drawn = null;
    #isNear = true;

    constructor(figure) {
      this.figure = figure;
      this.plot = figure.querySelector(".plot");
      this.legend = new Legend(figure);
      this.zoom = new Zoom(this);
      this.crosshair = new Crosshair(this);
      this.pane = element("div", { className: "pane" }, this.crosshair.rule, this.zoom.box);
      if (figure.dataset.source) this.#watchNearness();
    }

    #watchNearness() {
      this.#isNear = false;
      const follow = (changes) => {
        this.#isNear = changes.at(-1).isIntersecting;
        if (this.#isNear) this.update(false);
      };
      new IntersectionObserver(follow, { rootMargin: NEAR }).observe(this.figure);
    }

    /** What the address says of this chart, as fields of a query. */
    get choices() {
      const prefix = `${this.figure.id}.`;
      const own = [...address.current()].filter(([name]) => SHARED.includes(name) || name.startsWith(prefix));
      const choices = new URLSearchParams(own.map(([name, value]) => [name.replace(prefix, ""), value]));
      // The menus have what the address says, unless this workload lacks it.
      for (const menu of [document.querySelector("select[name=x]"), this.figure.querySelector("figcaption > select")]) {
        if (menu) choices.set(menu.name.replace(prefix, ""), menu.value);
      }
      return choices;
    }

    choose(choices) {
      address.update(Object.fromEntries(Object.entries(choices).map(([name, value]) => [`${this.figure.id}.${name}`, value])));
    }

    pixelOf({ clientX, clientY }) {
      const { left, top } = this.pane.getBoundingClientRect();
      return { x: clientX - left, y: clientY - top };
    }

    #source() {
      const source = new URL(this.figure.dataset.source, location);
      const { choices } = this;
      choices.delete("panel");
      for (const name of choices.keys()) source.searchParams.delete(name);
      for (const [name, value] of choices) source.searchParams.append(name, value);
      return source;
    }

    async #specText(width) {
      if (!this.figure.dataset.source) return this.figure.querySelector("script").textContent;
      const source = this.#source();
      // The server fits the ticks to the room that the axis leaves.
      source.searchParams.set("width", Math.min(Math.max(width - 60, 160), 1600));
      source.searchParams.set("height", HEIGHT);
      const response = await (isPrinting ? fetchBlocking : fetch)(source).catch(() => null);
      if (this.view && (!response || response.status >= 500)) return this.#drawn.text;
      if (!response?.ok) throw new Error(response ? JSON.parse(await response.text()).detail : "the server does not answer");
      return response.text();
    }

    /** Follow the address. The server is asked only if the question is new, or the job has moved on. */
    async update(isStale) {
      for (const link of this.figure.querySelectorAll("a[data-format]")) {
        const query = `${this.#source().search}&format=${link.dataset.format}`;
        link.dataset.plain = Object.assign(new URL(link.href), { search: query });
      }
      address.show();
      this.figure.querySelector(".reset").hidden = !Zoom.LIMITS.some((name) => this.choices.has(name));
      if (isStale) this.#asked = null;
      if (this.zoom.isBusy || !(this.#isNear || isPrinting)) return;
      const width = this.plot.clientWidth;
      const question = `${width} ${this.choices}`;
      const isAsked = question !== this.#asked;
      this.#asked = question;
      await Promise.all([this.#show(), isAsked && this.#draw(width)]);
    }

    async #show() {
      if (this.view) await this.zoom.show();
      this.legend.paint();
      if (this.view) this.crosshair.show();
    }

    async #draw(width) {
      const turn = ++this.#turn;
      try {
        const text = await this.#specText(width);
        const layout = `${width} ${this.choices.get("panel")}`;
        if (turn !== this.#turn || (text === this.#drawn?.text && layout === this.#drawn.layout)) return;
        const [spec, stage] = [this.#onePanel(JSON.parse(text)), element("div")];
        const embedded = await vegaEmbed(stage, this.#fitted(spec, width), EMBEDDING);
        if (turn !== this.#turn || this.zoom.isBusy) {
          if (turn === this.#turn) this.#asked = null;
          return embedded.finalize();
        }
        this.#replace({ embedded, text, layout }, stage, this.pane);
        this.#load(spec);
        await this.#show();
      } catch (error) {
        if (turn !== this.#turn) return;
        this.#replace(null, error.message.replace(/^chart: /, ""));
        this.crosshair.load({});
      }
    }

    /** Of several panels a page shows one, and has their titles in a menu. */
    #onePanel({ concat = [], columns, spacing, resolve, ...spec }) {
      const names = concat.map(({ title }) => title.text.trim());
      const titles = names.map((name, at) => (names.indexOf(name) === at ? name : `${name} (${at + 1})`));
      const menu = this.figure.querySelector(".panels");
      if (String(titles) !== String([...menu.options].map(({ value }) => value))) {
        menu.replaceChildren(...titles.map((title) => new Option(title, title)));
      }
      menu.hidden = !titles.length;
      if (menu.hidden) return spec;
      address.show();
      const { title, ...panel } = concat[menu.selectedIndex];
      return { ...spec, ...panel };
    }

    #fitted(spec, width) {
      for (const { encoding } of Crosshair.layersOf(spec)) delete encoding.tooltip;
      this.zoom.prepare(spec);
      return { ...spec, width, padding: PADDING, background: null, autosize: { type: "fit-x", contains: "padding" } };
    }

    #replace(drawn, ...content) {
      this.#drawn?.embedded.finalize();
      this.#drawn = drawn;
      this.view = drawn?.embedded.view;
      this.plot.replaceChildren(...content);
    }

    #load(spec) {
      const { view } = this;
      const [left, top] = view.origin().map((offset) => `${offset + PADDING}px`);
      Object.assign(this.pane.style, { left, top, height: `${view.height()}px` });
      const scaleOf = (channel) => spec.layer?.some(({ encoding }) => encoding?.[channel]?.field) && view.scale(channel);
      const [colours, dashes, entries] = [scaleOf("color"), scaleOf("strokeDash"), new Map(spec.usermeta?.entries)];
      const look = (name) => ({ name, entry: entries.get(name) ?? name, colour: colours(name), dashes: dashes ? dashes(name) : "" });
      this.legend.fill(colours ? colours.domain().map(look) : []);
      this.figure.querySelector(".note").textContent = spec.description ?? "";
      this.zoom.load(view);
      this.crosshair.load(spec);
    }
  }

  const charts = new WeakMap();

  function updateAll(isStale) {
    const showAll = document.getElementById("show-all");
    if (showAll) showAll.hidden = !address.current().has("hide");
    const chartOf = (figure) => charts.get(figure) ?? charts.set(figure, new Chart(figure)).get(figure);
    return Promise.all([...document.querySelectorAll("figure")].map((figure) => chartOf(figure).update(isStale)));
  }

  document.addEventListener("click", ({ target }) => target.id === "show-all" && address.update({ hide: null }));
  addEventListener("addresschange", () => updateAll(false));
  addEventListener("beforeprint", () => {
    isPrinting = true;
    updateAll(true);
    isPrinting = false;
  });
  let resizing;
  addEventListener("resize", () => {
    clearTimeout(resizing);
    resizing = setTimeout(updateAll, 200, false);
  });
  updateAll(false);
  return { refresh: () => updateAll(true) };
})();
