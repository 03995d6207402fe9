// A chart's legend, as buttons: each hides or highlights its line, and shows the crosshair's reading.
"use strict";

class Legend {
  #items = new Map();
  #pointedAt = null;

  constructor(figure) {
    this.figure = figure;
    this.list = figure.querySelector(".legend");
    const nameAt = ({ target }) => target.closest("button")?.value ?? null;
    this.list.addEventListener("click", (event) => this.#choose(nameAt(event), event.detail === 2 || event.shiftKey));
    this.list.addEventListener("pointerover", (event) => event.pointerType === "mouse" && this.#pointAt(nameAt(event)));
    this.list.addEventListener("focusin", (event) => event.target.matches(":focus-visible") && this.#pointAt(nameAt(event)));
    for (const type of ["pointerleave", "focusout"]) this.list.addEventListener(type, () => this.#pointAt(null));
  }

  /** `looks` has each line's name, entry, colour and dashes. Buttons that stay keep their focus. */
  fill(looks) {
    const items = new Map(looks.map((look) => [look.name, this.#items.get(look.name) ?? Legend.#button(look.name)]));
    for (const [name, button] of this.#items) if (!items.has(name)) button.remove();
    looks.forEach(({ name, entry, colour, dashes }, place) => {
      const button = items.get(name);
      button.dataset.entry = entry;
      Object.assign(button.firstChild.style, { stroke: colour, strokeDasharray: dashes });
      if (this.list.children[place] !== button) this.list.insertBefore(button, this.list.children[place]);
    });
    this.list.style.setProperty("--longest", `${Math.max(0, ...looks.map(({ name }) => name.length))}ch`);
    this.#items = items;
  }

  static #button(name) {
    const button = element("button", { type: "button", value: name, title: name });
    button.innerHTML = '<svg viewBox="0 0 24 8" aria-hidden="true"><path d="M0 4h24"/></svg>';
    button.append(element("span", { className: "name" }, name), element("span", { className: "reading" }));
    return button;
  }

  isHidden(name) {
    const hidden = address.current().getAll("hide");
    return hidden.includes(name) || hidden.includes(this.#items.get(name)?.dataset.entry);
  }

  /** Bring the buttons and the marks in line with the address and the pointer. */
  paint() {
    const entry = address.current().get("highlight");
    const shown = [...this.#items.values()].filter((button) => !this.isHidden(button.value));
    const pointed = shown.filter((button) => button.value === this.#pointedAt);
    const lit = pointed.length ? pointed : shown.filter((button) => button.dataset.entry === entry);
    for (const button of this.#items.values()) {
      button.ariaPressed = shown.includes(button);
      button.classList.toggle("faint", lit.length > 0 && !lit.includes(button));
    }
    for (const mark of this.figure.querySelectorAll(".plot .role-mark:not(.mark-text) > *")) {
      const button = this.#items.get(mark.__data__?.datum?.name); // Vega leaves each mark's row there
      mark.classList.toggle("gone", button?.ariaPressed === "false");
      mark.classList.toggle("faint", button?.classList.contains("faint") ?? false);
    }
  }

  /** `readings` maps names to text. */
  read(readings, nearest) {
    for (const [name, button] of this.#items) {
      button.lastChild.textContent = readings.get(name) ?? "";
      button.classList.toggle("nearest", name === nearest);
    }
  }

  #pointAt(name) {
    this.#pointedAt = name;
    this.paint();
  }

  #choose(name, alone) {
    if (name === null) return;
    const { entry } = this.#items.get(name).dataset;
    if (alone) return address.update({ hide: [...this.#items.keys()].filter((other) => other !== name) });
    if (!this.isHidden(name)) return address.update({ hide: address.toggled("hide", name, true) });
    address.update({ hide: address.toggled("hide", name, false).filter((other) => other !== entry) });
  }
}
