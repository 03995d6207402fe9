// While a page is live, fetch it again and change only what differs. Elements that stay keep
// their focus, their scroll position and what was typed into them.
"use strict";

(() => {
  const POLL_MILLISECONDS = 1500;
  const kindOf = (node) => `${node.nodeName}#${node.id ?? ""}`;

  /** Make `shown` like `fresh`. What a script has drawn, in [data-drawn], is left to that script. */
  function morph(shown, fresh) {
    if (shown.nodeType !== Node.ELEMENT_NODE) {
      if (shown.data !== fresh.data) shown.data = fresh.data;
    } else if (!shown.hasAttribute("data-drawn") && !shown.isEqualNode(fresh)) {
      morphAttributes(shown, fresh);
      morphChildren(shown, fresh);
    }
  }

  function morphAttributes(shown, fresh) {
    for (const name of shown.getAttributeNames()) {
      if (!fresh.hasAttribute(name) && name !== "open") shown.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    }
  }

  function morphChildren(shown, fresh) {
    const spare = Map.groupBy(shown.childNodes, kindOf);
    const pairs = [...fresh.childNodes].map((child) => [spare.get(kindOf(child))?.shift(), child]);
    for (const gone of [...spare.values()].flat()) gone.remove();
    let next = shown.firstChild;
    for (const [kept, child] of pairs) {
      if (kept) morph(kept, child);
      // Moving an element would take its focus away, so only text gives way.
      while (next && next !== kept && kept?.nodeType === Node.ELEMENT_NODE && next.nodeType === Node.TEXT_NODE) {
        next = next.nextSibling;
      }
      if (kept && kept === next) next = next.nextSibling;
      else shown.insertBefore(kept ?? child, next);
    }
  }

  async function follow() {
    const main = document.querySelector("main");
    let wasLost = false;
    let took = 0;
    while (main.hasAttribute("data-live")) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS + 3 * took));
      if (document.hidden) continue;
      const started = performance.now();
      const response = await fetch(location.href).catch(() => null);
      if (response?.status >= 400 && response.status < 500) return location.reload();
      const text = response?.ok && (await response.text().catch(() => null));
      if (!text || wasLost) warn(text ? "" : "the server does not answer; this page keeps trying");
      wasLost = !text;
      if (!text) continue;
      morph(main, new DOMParser().parseFromString(text, "text/html").querySelector("main"));
      address.show();
      await window.charts?.refresh();
      took = Math.min(performance.now() - started, 20_000); // a large job is asked about less often
    }
  }

  follow();
})();
