// What all pages share: asking the server, sending forms, keeping a part up to date, and zooming.
// All markup comes from the server's templates, which escape it. Nothing here builds any from text.

const QUICKLY = 2000, SLOWLY = 6000;
export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

/** Fetch a part of a page. Gives null, and says so, if the server is gone or no longer knows us. */
export async function ask(address, options = {}) {
  let response = null;
  try {
    response = await fetch(address, { ...options, headers: { "impasto-part": "1" } });
  } catch (error) {
    if (error.name === "AbortError") return null;
  }
  const isLost = response === null || response.status === 401;
  $("#offline").hidden = !isLost;
  return isLost ? null : response;
}

export function showWorking(target, text) {
  const line = Object.assign(document.createElement("p"), { className: "working", textContent: text });
  line.setAttribute("role", "status");
  target.replaceChildren(line);
}

export function showDialog(markup, className = "") {
  const dialog = Object.assign($("#dialog"), { innerHTML: markup, className });
  if (!dialog.open) dialog.showModal();
  return dialog;
}

/** Send a form, once at a time. The answer goes where `data-into` says, or else into a dialog. */
export async function send(form, submitter, complete = async () => {}) {
  if (form.ariaBusy) return null;
  form.ariaBusy = "true";
  const body = new FormData(form, submitter);
  await complete(body);
  const response = await ask(form.getAttribute("action"), { method: "POST", body });
  const next = response?.headers.get("impasto-next");
  if (next) {
    location.assign(next);
    return response;
  }
  const markup = (await response?.text()) ?? "";
  if (form.dataset.into) $(form.dataset.into).innerHTML = markup;
  else if (markup) showDialog(markup);
  form.ariaBusy = null;
  return response;
}

/**
 * Keep the element with `data-live` up to date, while the page is in sight. The server answers with
 * nothing unless something has changed. Gives a function that looks at once.
 */
export function keepLive() {
  const region = $("[data-live]"), served = new WeakMap();
  for (const part of region.children) served.set(part, part.outerHTML);
  let timer, looks = Promise.resolve();

  async function look() {
    const address = new URL(region.dataset.live, location);
    address.searchParams.set("version", region.dataset.version);
    const response = await ask(address);
    if (response?.status === 200) {
      const template = Object.assign(document.createElement("template"), { innerHTML: await response.text() });
      merge(region, template.content.firstElementChild, served);
    }
  }
  function refresh() {
    looks = looks.then(look).catch(console.error).then(() => {
      clearTimeout(timer);
      if (!document.hidden) timer = setTimeout(refresh, "hurry" in region.dataset ? QUICKLY : SLOWLY);
    });
    return looks;
  }
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  timer = setTimeout(refresh, QUICKLY);
  return refresh;
}

/** Replace the parts that have changed, but none in which the user is writing. */
function merge(region, fresh, served) {
  const before = new Map([...region.children].map((part) => [part.dataset.key, part]));
  const parts = [...fresh.children].map((part) => {
    const old = before.get(part.dataset.key), markup = part.outerHTML;
    if (old && (served.get(old) === markup || old.matches(".edited, :has(textarea:focus)"))) return old;
    served.set(part, markup);
    if (old) replaceInPlace(old, part);
    return part;
  });
  for (const part of [...region.children]) if (!parts.includes(part)) part.remove();
  parts.forEach((part, index) => {
    if (region.children[index] !== part) region.insertBefore(part, region.children[index] ?? null);
  });
  region.dataset.version = fresh.dataset.version;
  region.toggleAttribute("data-hurry", "hurry" in fresh.dataset);
}

/** Replace an element, and keep what is unfolded, scrolled or focused in it, and its pictures. */
function replaceInPlace(old, fresh) {
  const pairs = (selector) => {
    const others = $$(selector, fresh);
    return $$(selector, old).map((element, index) => [element, others[index]]).filter(([, other]) => other);
  };
  for (const [was, is] of pairs("details")) is.open = was.open;
  for (const [was, is] of pairs("img")) if (was.getAttribute("src") === is.getAttribute("src")) is.replaceWith(was);
  const scrolled = pairs(".wide").map(([was, is]) => [is, was.scrollLeft]);
  const focused = pairs("a, button, summary").find(([was]) => was === document.activeElement);
  old.replaceWith(fresh);
  for (const [element, left] of scrolled) element.scrollLeft = left;
  if (focused?.[0].textContent === focused?.[1].textContent) focused?.[1].focus({ preventScroll: true });
}

function markMinutes(form) {
  for (const chip of $$("[data-minutes]", form)) chip.ariaPressed = +chip.dataset.minutes === +form.minutes.value;
}

document.addEventListener("input", ({ target }) => target.name === "minutes" && markMinutes(target.form));

document.addEventListener("click", (event) => {
  const { target } = event, dialog = $("#dialog");
  for (const menu of $$(".menu[open]")) if (!$("summary", menu).contains(target)) menu.open = false;
  if (target.dataset.minutes) {
    target.form.minutes.value = target.dataset.minutes;
    target.form.minutes.dispatchEvent(new Event("input", { bubbles: true }));
  }
  if (target.closest("[data-close], dialog.zoom")) dialog.close();
  const link = target.closest("[data-zoom]");
  if (link && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    const picture = Object.assign(new Image(), { src: link.href, alt: $("img", link).alt });
    showDialog("", link.closest(".coarse") ? "zoom coarse" : "zoom").append(picture);
  }
});

// A form that was sent stays busy as the page is left, and Back can bring that page back.
addEventListener("pageshow", () => $$("form").forEach((form) => (form.ariaBusy = null)));

// Unlike a cookie, this is kept apart for each port. It lets the bare address find the page.
localStorage.home = new URL(".", location).pathname;
