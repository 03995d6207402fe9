// The new-job page: a small code editor whose draft is kept, the plan that follows its text, and files.
"use strict";

(() => {
  const INDENT = "  ";
  const form = document.getElementById("editor");
  const spec = form.elements.spec;
  const [plan, gutter, restored] = ["plan", "gutter", "restored"].map((id) => document.getElementById(id));
  // One draft for each user and starting point, so that opening an example overwrites nothing.
  const draftKey = `draft ${form.dataset.user} ${location.search}`;
  const code = document.getElementById("code");
  const withCode = (address) => (code.dataset.bundle ? `${address}?bundle=${code.dataset.bundle}` : address);
  let typing, attempt, sending;
  let tabLeaves = false;

  function showError(error, place = plan) {
    const notice = element("p", { className: "notice bad faults" }, error.message);
    if ([401, 403].includes(error.status) && error.message.endsWith("sign in again")) {
      const href = `/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}`;
      notice.append(". ", element("a", { href }, "Sign in"), ", and your draft will be here.");
    }
    place.replaceChildren(notice);
  }

  function showLines(faults = []) {
    const count = spec.value.split("\n").length;
    spec.rows = Math.max(count + 1, 14);
    const line = (_, at) => element("div", { className: faults.includes(at + 1) ? "fault" : "" }, at + 1);
    gutter.replaceChildren(...Array.from({ length: count }, line));
  }

  async function showPlan() {
    const text = spec.value;
    try {
      const html = await (await send(withCode("/new/plan"), text)).text();
      if (text !== spec.value) return;
      plan.innerHTML = html;
      showLines([...plan.querySelectorAll("[data-line]")].map((each) => Number(each.dataset.line)));
    } catch (error) {
      showError(error);
    }
  }

  function goToLine(number) {
    const lines = spec.value.split("\n");
    const start = lines.slice(0, number - 1).reduce((sum, line) => sum + line.length + 1, 0);
    spec.focus({ preventScroll: true });
    spec.setSelectionRange(start, start);
    gutter.children[number - 1]?.scrollIntoView({ block: "nearest" });
  }

  /** Replace a stretch of the text as if it were typed, so that Undo takes it back. */
  function type(start, end, text) {
    spec.focus();
    spec.setSelectionRange(start, end);
    document.execCommand(text ? "insertText" : "delete", false, text);
  }

  const lineStart = (at) => spec.value.slice(0, at).lastIndexOf("\n") + 1;

  function indent(isOutwards) {
    const { selectionStart: start, selectionEnd: end, value } = spec;
    if (start === end && !isOutwards) return type(start, end, INDENT);
    const from = lineStart(start);
    const to = `${value}\n`.indexOf("\n", Math.max(end - 1, start));
    const lines = value.slice(from, to);
    const changed = isOutwards ? lines.replace(/^ {1,2}/gm, "") : lines.replace(/^(?=.)/gm, INDENT);
    if (changed === lines) return;
    type(from, to, changed);
    const caret = Math.max(from, start + changed.length - lines.length);
    spec.setSelectionRange(...(start === end ? [caret, caret] : [from, from + changed.length]));
  }

  spec.addEventListener("keydown", (event) => {
    const { key, shiftKey, ctrlKey, metaKey, isComposing } = event;
    const mayLeave = tabLeaves;
    tabLeaves = key === "Escape" || (key === "Shift" && tabLeaves);
    if (key === "Enter" && (ctrlKey || metaKey)) form.requestSubmit();
    else if (key === "Enter" && !isComposing) {
      const { selectionStart: start, selectionEnd: end, value } = spec;
      type(start, end, `\n${value.slice(lineStart(start), start).match(/^ */)}`);
    } else if (key === "Tab" && !mayLeave) indent(shiftKey);
    else return;
    event.preventDefault();
  });

  function changed() {
    attempt = null;
    showLines();
    clearTimeout(typing);
    typing = setTimeout(showPlan, 300);
    if (spec.value === spec.defaultValue) localStorage.removeItem(draftKey);
    else localStorage.setItem(draftKey, spec.value);
  }

  spec.addEventListener("input", changed);
  plan.addEventListener("click", ({ target }) => target.dataset.line && goToLine(Number(target.dataset.line)));
  restored.querySelector("button").addEventListener("click", () => {
    type(0, spec.value.length, spec.defaultValue);
    restored.hidden = true;
  });

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    clearTimeout(typing);
    // A second click, or a retry after a lost answer, must not make a second job.
    attempt ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
    try {
      await sending; // without its code, a plugin's name might mean a built-in optimizer
      const response = await send(withCode("/jobs"), spec.value.replace(/\n?$/, "\n"), { "Idempotency-Key": attempt });
      localStorage.removeItem(draftKey);
      location.assign(`/jobs/${(await response.json()).id}`);
    } catch (error) {
      if (error.status === 422) await showPlan(); // which has each fault's line
      if (error.status !== 422 || !plan.querySelector(".faults")) showError(error);
    }
  });

  /** A folder's own name is kept only where it is a package. What looks private never leaves the machine. */
  async function sendCode(files) {
    const pathOf = (file) => file.webkitRelativePath || file.name;
    const isPackage = files.some((file) => /^[^/]+\/__init__\.py$/.test(pathOf(file)));
    const environments = files.flatMap((file) => pathOf(file).match(/^.*\/(?=pyvenv\.cfg$|conda-meta\/)/) ?? []);
    const body = new FormData();
    for (const file of files.filter((file) => !environments.some((folder) => pathOf(file).startsWith(folder)))) {
      const name = isPackage ? pathOf(file) : pathOf(file).replace(/^[^/]+\//, "");
      if (!new RegExp(code.dataset.private, "i").test(name)) body.append(files.length > 1 ? "file" : "plugin", file, name);
    }
    return (await send("/new/bundles", body)).json();
  }

  code.addEventListener("change", async ({ target }) => {
    const sent = document.getElementById("sent");
    sent.textContent = "A worker is loading it…";
    const mine = (sending = sendCode([...target.files]));
    target.value = ""; // so that choosing an edited file again counts as a change
    try {
      const { id, files, offers } = await mine;
      if (mine !== sending) return;
      [code.dataset.bundle, attempt] = [id, null];
      sent.replaceChildren(element("p", { className: "notice" }, `Sent ${files.join(", ")}. The spec can name ${offers.join(", ")}.`));
      showPlan();
    } catch (error) {
      if (mine === sending) showError(error, sent);
    }
  });

  const upload = document.getElementById("upload");
  const uploaded = document.getElementById("uploaded");
  upload.addEventListener("submit", async (event) => {
    event.preventDefault();
    const [file] = upload.elements.file.files;
    const fields = [...new FormData(upload)].filter(([name, value]) => name !== "file" && value.trim());
    uploaded.textContent = "Uploading…";
    try {
      const query = new URLSearchParams([["file", file.name], ...fields]);
      uploaded.innerHTML = await (await send(`/new/datasets?${query}`, file)).text();
      showPlan();
    } catch (error) {
      showError(error, uploaded);
    }
  });
  uploaded.addEventListener("click", ({ target }) => {
    if (!target.dataset.name) return;
    const found = /(?<=dataset"?: *)(\{[^{}]*\}|\[[^[\]]*\]|[^\s,}]+)/.exec(spec.value);
    const [start, end] = found ? [found.index, found.index + found[0].length] : [spec.selectionStart, spec.selectionEnd];
    type(start, end, target.dataset.name);
  });

  document.getElementById("catalog-search").addEventListener("input", ({ target }) => {
    for (const entry of document.querySelectorAll(".catalog .entry")) {
      entry.hidden = !entry.textContent.toLowerCase().includes(target.value.trim().toLowerCase());
    }
  });

  // What was typed before this script ran is newer than any draft.
  const draft = spec.value === spec.defaultValue ? localStorage.getItem(draftKey) : null;
  spec.value = draft ?? spec.value;
  restored.hidden = draft === null;
  for (const button of document.querySelectorAll("button[disabled]")) button.disabled = false;
  showLines();
  showPlan();
})();
