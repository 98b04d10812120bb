import { ask, keepLive, send, $ } from "./page.js";

const refresh = keepLive();

async function save(form) {
  const text = form.caption.value;
  const response = await ask("caption", { method: "POST", body: new FormData(form), keepalive: true });
  $(".outcome", form).innerHTML = (await response?.text()) ?? "";
  const mark = Object.assign($("output", form), { className: "", value: response?.ok ? "saved" : "not saved" });
  mark.classList.toggle("alarm", !response?.ok);
  if (response?.ok) {
    form.before.value = text;
    form.classList.toggle("edited", form.caption.value !== text);
  }
}

document.addEventListener("input", ({ target }) => {
  if (target.name === "caption") target.form.classList.add("edited");
});
let saves = Promise.resolve();
document.addEventListener("change", ({ target }) => {
  if (target.name === "caption") saves = saves.then(() => save(target.form));
});
document.addEventListener("keydown", (event) => {
  if (event.target.name === "caption" && event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    event.target.blur();
  }
});
// A link waits for the caption that the click on it has just sent.
document.addEventListener("click", async (event) => {
  const link = event.target.closest("a:not([data-zoom])");
  if (link && $(".edited") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    await saves;
    location.assign(link.href);
  }
});
addEventListener("beforeunload", (event) => $(".edited") && event.preventDefault());

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  await send(event.target, event.submitter);
  await refresh();
});
