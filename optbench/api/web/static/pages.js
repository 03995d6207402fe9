// Every page: signing in, sending forms, and menus. It runs before any button exists.
"use strict";

/** A new element, with these properties and children. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function warn(message) {
  const alert = document.getElementById("alert");
  alert.textContent = message ? message[0].toUpperCase() + message.slice(1) : "";
  alert.hidden = !message;
}

/** A request with the form key. Throws an Error whose message is for the user. */
async function send(address, body, headers = {}, method = "POST") {
  const key = localStorage.getItem("form-key") ?? "none";
  const request = { method, body, headers: { "X-Form-Key": key, ...headers } };
  const response = await fetch(address, request).catch(() => {
    throw new Error("the server does not answer; try again shortly");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const message = problem.detail ?? `the server answered ${response.status}; try again shortly`;
  throw Object.assign(new Error(message), { status: response.status });
}

async function signIn(token) {
  try {
    const headers = { Authorization: `Bearer ${encodeURIComponent(token.trim())}` };
    const response = await send("/sign-in", null, headers);
    localStorage.setItem("form-key", (await response.json()).form_key);
    const next = new URL(new URLSearchParams(location.search).get("next") ?? "/jobs", location);
    location.replace(next.origin === location.origin ? next : "/jobs");
  } catch (error) {
    warn(error.message);
  }
}

function signInFromLink() {
  const token = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  if (token) signIn(token);
}

async function sendForm(form) {
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  form.inert = true;
  try {
    await send(form.action, JSON.stringify(Object.fromEntries(new FormData(form))));
    if (form.dataset.then) location.assign(form.dataset.then);
    else location.reload();
  } catch (error) {
    warn(error.message);
    form.inert = false;
  }
}

/** A download that a link alone, which has only the cookie, would get less of. */
async function download(link) {
  document.body.ariaBusy = true;
  try {
    const response = await send(link.href, null, {}, "GET");
    const [, name] = response.headers.get("Content-Disposition").match(/filename="(.*)"/);
    element("a", { href: URL.createObjectURL(await response.blob()), download: name }).click();
  } catch (error) {
    warn(error.message);
  }
  document.body.ariaBusy = null;
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll("details.menu[open]")) {
    if (menu !== except) menu.open = false;
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.id === "sign-in") signIn(form.elements.token.value);
  else sendForm(form);
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  closeMenus(link ? null : event.target.closest("details.menu"));
  if (!link?.hasAttribute("data-keyed")) return;
  event.preventDefault();
  download(link);
});
document.addEventListener("keydown", ({ key }) => key === "Escape" && closeMenus());

if (location.pathname === "/sign-in") {
  addEventListener("hashchange", signInFromLink);
  addEventListener("DOMContentLoaded", signInFromLink);
}
