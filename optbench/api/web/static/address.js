// The address holds every choice that a reader makes, and the page follows it.
//
//   a named control in [data-choices]   is a parameter that this page acts on itself
//   a named control in [data-asks]      is a parameter for which the server makes a new page
//   data-outdates=PATTERN on either     drops the parameters that a change of it makes stale
//   <details data-fold=NAME>            is open where `open=NAME`
//   <a data-carries="NAME ...">         takes those parameters along; with no names, all of them
"use strict";

const address = (() => {
  const current = () => new URLSearchParams(location.search);

  /** This address with other values. A value may be a list, and an empty one is left out. */
  function changed(changes) {
    const next = new URL(location);
    next.hash = "";
    for (const [name, values] of Object.entries(changes)) {
      next.searchParams.delete(name);
      for (const value of [values].flat()) {
        if (String(value ?? "").trim()) next.searchParams.append(name, value);
      }
    }
    return next;
  }

  function update(changes) {
    history.replaceState(null, "", changed(changes));
    show();
    dispatchEvent(new Event("addresschange"));
  }

  const toggled = (name, value, isOn) => [
    ...current().getAll(name).filter((each) => each !== value),
    isOn ? value : null,
  ];
  const usualOption = (select) => select.querySelector("[selected]") ?? select.options[0];

  function valueOf(control) {
    if (control.type === "checkbox") return control.checked ? control.value : null;
    if (control.options && control.value === usualOption(control).value) return null;
    return control.value && (control.dataset.prefix ?? "") + control.value;
  }

  function showChoice(control) {
    const prefix = control.dataset.prefix ?? "";
    const value = current().getAll(control.name).find((each) => each.startsWith(prefix));
    if (control.options?.length === 0) return;
    if (control.type === "checkbox") control.checked = value === control.value;
    else if (control.options) {
      ([...control.options].find((each) => each.value === value) ?? usualOption(control)).selected = true;
    } else if (control !== document.activeElement) control.value = value?.slice(prefix.length) ?? "";
  }

  function carry(link) {
    const target = new URL((link.dataset.plain ??= link.href));
    const own = new Set(target.searchParams.keys());
    const names = link.dataset.carries;
    for (const [name, value] of current()) {
      if (!own.has(name) && (!names || names.split(" ").includes(name))) target.searchParams.append(name, value);
    }
    link.href = target;
  }

  function show() {
    document.querySelectorAll("[data-choices] [name]").forEach(showChoice);
    document.querySelectorAll("a[data-carries]").forEach(carry);
    for (const fold of document.querySelectorAll("[data-fold]")) {
      fold.open = current().getAll("open").includes(fold.dataset.fold);
    }
  }

  function outdatedBy(control) {
    const pattern = control.closest("[data-outdates]")?.dataset.outdates;
    const stale = [...current().keys()].filter((name) => pattern && new RegExp(pattern).test(name));
    return Object.fromEntries(stale.map((name) => [name, null]));
  }

  function ask(source, controls) {
    const values = Object.fromEntries(controls.map((each) => [each.name, each.value]));
    location.assign(changed({ ...outdatedBy(source), ...values }));
  }

  const named = (form) => [...form.querySelectorAll("[name]")];

  document.addEventListener("change", ({ target }) => {
    const choices = target.closest("[data-choices]");
    if (choices) {
      const values = named(choices).filter((each) => each.name === target.name).map(valueOf);
      update({ ...outdatedBy(target), [target.name]: values });
    } else if (target.matches("[data-asks] select")) {
      ask(target, named(target.form).filter((each) => each === target || !each.options));
    }
  });
  document.addEventListener("submit", (event) => {
    if (!event.target.matches("[data-asks]")) return;
    event.preventDefault();
    ask(event.target, named(event.target));
  });
  document.addEventListener("click", (event) => {
    const fold = event.target.closest("[data-fold] > summary")?.parentElement;
    if (!fold) return;
    event.preventDefault();
    update({ open: toggled("open", fold.dataset.fold, !fold.open) });
  });
  // After Back, a browser puts back what the controls last held, which is the next page's choice.
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted) document.querySelectorAll("[data-asks]").forEach((form) => form.reset());
  });
  // Sooner than DOMContentLoaded, which waits for the chart library.
  document.addEventListener("readystatechange", show, { once: true });

  return { current, update, toggled, show };
})();
