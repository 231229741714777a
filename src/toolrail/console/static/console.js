// Keeps a page's cards up to date, and posts their forms in place. The server renders all the HTML.
//
// Two rules: typed input is never lost, and a call that the person may be about to approve is never
// replaced or removed until they ask.

const POLL_MS = 2500;
const cards = document.getElementById("cards");
const connection = document.getElementById("connection");
let posts = 0; // incremented as each post starts and ends, so that an overlapping poll is dropped

const zone = encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone);
document.cookie = `toolrail-zone=${zone}; path=${document.documentElement.dataset.home}; max-age=31536000; samesite=lax`;

async function load(url, options) {
  const headers = { "X-Console-Script": "1" };
  const response = await fetch(url, { ...options, headers, signal: AbortSignal.timeout(30000) });
  return [response, new DOMParser().parseFromString(await response.text(), "text/html")];
}

function element(tag, text, properties) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function refresh(page, selector = "[data-refresh]") {
  if (cards.dataset.queue && page.querySelector("[data-queue]")) document.title = page.title;
  for (const part of document.querySelectorAll(selector)) {
    const fresh = page.getElementById(part.id);
    if (fresh && fresh.innerHTML !== part.innerHTML) part.replaceChildren(...fresh.cloneNode(true).childNodes);
  }
}

function counterpart(control, card) {
  if (control.dataset.opens) return card.querySelector(`[data-opens="${control.dataset.opens}"]`);
  const form = card.querySelector(`[data-form="${control.form?.dataset.form}"]`);
  const isSame = (other) =>
    other.name === control.name && other.type === control.type && (other.type !== "radio" || other.value === control.value);
  return [...(form?.elements ?? [])].find(isSame);
}

// Replaces a card, keeping the typed input, the open form and the focus.
function swap(old, fresh) {
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  for (const control of old.querySelectorAll("[data-typed]")) {
    const twin = counterpart(control, fresh);
    if (twin) Object.assign(twin, { value: control.value, checked: control.checked }).dataset.typed = "";
  }
  if (fresh.querySelector(`.drawer[data-form="${old.dataset.open}"]`)) fresh.dataset.open = old.dataset.open;
  old.replaceWith(fresh);
  if (!focused) return;
  const twin = counterpart(focused, fresh) ?? fresh.querySelector(".news");
  twin.focus({ preventScroll: true });
  if (focused.selectionStart != null) twin.setSelectionRange?.(focused.selectionStart, focused.selectionEnd);
}

// Keeps a card as the person saw it, disables its buttons, and shows what someone else decided.
function freeze(card, fresh, ...words) {
  card.style.minHeight = `${card.offsetHeight}px`;
  card.classList.add("frozen");
  const isOpen = fresh.dataset.status === card.dataset.status;
  const leaves = !isOpen && cards.dataset.queue;
  const button = element("button", isOpen ? "Show the new version" : leaves ? "Dismiss" : "Show it now");
  button.onclick = () => (leaves ? dismiss(card) : swap(card, fresh));
  const news = card.querySelector(".news");
  const hadFocus = card.contains(document.activeElement) && document.activeElement.matches("button");
  news.replaceChildren(...words, button);
  for (const other of card.querySelectorAll("form button, .actions button")) other.disabled = true;
  if (hadFocus) news.focus({ preventScroll: true });
  card.dataset.heard = fresh.dataset.state;
}

function dismiss(card) {
  const next = card.nextElementSibling ?? card.previousElementSibling;
  card.remove();
  (next?.querySelector("h2 a") ?? document.getElementById("main")).focus({ preventScroll: true });
}

// A card that this person has dealt with shrinks to its heading and its outcome.
function close(card) {
  if (!cards.dataset.queue || card.dataset.status === cards.dataset.queue) return;
  card.classList.add("closed");
  card.querySelector(".news").append(element("button", "Dismiss", { onclick: () => dismiss(card) }));
}

function forQueue(fresh) {
  const title = cards.dataset.queue && fresh.querySelector("h1");
  if (title) {
    const heading = element("h2", "", { id: title.id });
    heading.append(element("a", title.textContent, { href: `${document.documentElement.dataset.home}calls/${fresh.dataset.id}` }));
    title.replaceWith(heading);
  }
  return fresh;
}

function update(card, fresh) {
  if (fresh.dataset.state === (card.dataset.heard ?? card.dataset.state)) return;
  const isSame = ["status", "version", "attempt"].every((name) => fresh.dataset[name] === card.dataset[name]);
  const wasOpen = ["pending", "unknown"].includes(card.dataset.status);
  const isBusy = cards.dataset.queue || card.querySelector("[data-typed]") || fresh.dataset.status === "pending";
  if (!isSame && wasOpen && isBusy) {
    const words = fresh.querySelector(".news p")?.cloneNode(true) ?? element("p", "This call has changed.");
    freeze(card, fresh, words);
  } else {
    swap(card, fresh);
    close(fresh);
  }
}

async function poll() {
  const before = posts;
  const url = new URL(cards.dataset.source, location);
  if (cards.dataset.queue) for (const card of [...cards.children].slice(-40)) url.searchParams.append("shown", card.dataset.id);
  try {
    const [response, page] = await load(url);
    if (response.status === 401) {
      connection.replaceChildren("You are no longer signed in. ", element("a", "Sign in again", { href: cards.dataset.source, target: "_blank" }));
      return;
    }
    if (!page.getElementById("cards")) throw new Error(response.statusText);
    connection.replaceChildren();
    if (before !== posts || cards.querySelector("[aria-busy]")) return;
    refresh(page);
    for (const fresh of page.querySelectorAll(".card")) {
      const card = document.getElementById(fresh.id);
      if (card) update(card, fresh);
      else if (fresh.dataset.status === cards.dataset.queue) cards.append(fresh);
    }
  } catch {
    connection.textContent = "This page is not up to date: the console is not answering. Trying again…";
  }
}

async function post(form) {
  const card = form.closest(".card");
  if (card.ariaBusy) return;
  card.ariaBusy = "true";
  posts++;
  card.querySelector(".alert")?.remove();
  let problem = "The console did not answer. Check whether this was recorded before you try again.";
  try {
    const [response, page] = await load(form.getAttribute("action"), { method: "POST", body: new URLSearchParams(new FormData(form)) });
    const fresh = page.getElementById(card.id);
    problem = page.getElementById("message")?.textContent ?? problem;
    if (fresh) return answered(card, forQueue(fresh), response.ok, page);
  } catch {
    // `problem` says so.
  } finally {
    card.ariaBusy = null;
    posts++;
  }
  card.querySelector(".news").after(element("p", problem, { className: "alert", role: "alert" }));
}

function answered(card, fresh, isDone, page) {
  refresh(page, "[data-refresh], [data-answer]");
  const alert = fresh.querySelector(".alert");
  if (isDone) {
    card.replaceWith(fresh);
    close(fresh);
    fresh.querySelector(".news").focus();
  } else if (fresh.dataset.status !== card.dataset.status) {
    alert.remove();
    freeze(card, fresh, element("p", alert.textContent));
  } else {
    swap(card, fresh);
    (fresh.querySelector("[aria-invalid]") ?? alert).focus();
  }
}

function openDrawer(card, name) {
  const was = card.dataset.open;
  card.dataset.open = name;
  const first = `[data-form="${name}"] :is(input:not([type=hidden]), select, textarea)`;
  card.querySelector(name ? first : `[data-opens="${was}"]`)?.focus();
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  // The second click of a double click could land on whatever the first one brought there.
  if (button && event.detail > 1) return event.preventDefault();
  if (button?.dataset.opens !== undefined) openDrawer(button.closest(".card"), button.dataset.opens);
  if (button?.dataset.toggles) button.ariaExpanded = !document.getElementById(button.dataset.toggles).classList.toggle("folded");
});

if (cards) {
  cards.addEventListener("input", (event) => (event.target.dataset.typed = ""));
  cards.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && event.target.closest(".drawer")) openDrawer(event.target.closest(".card"), "");
  });
  cards.addEventListener("submit", (event) => {
    event.preventDefault();
    post(event.target);
  });
  document.addEventListener("visibilitychange", () => document.hidden || poll());
  (async () => {
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, document.hidden ? 12 * POLL_MS : POLL_MS));
      await poll();
    }
  })();
}
