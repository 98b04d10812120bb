import { ask, keepLive, send, showDialog, showWorking, $ } from "./page.js";

const refresh = keepLive();

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.dataset.into && !form.ariaBusy) showWorking($(form.dataset.into), "Working");
  const response = await send(form, event.submitter);
  if (response && !form.dataset.into) {
    form.ariaBusy = "true"; // until the card has its new buttons
    await refresh();
    form.ariaBusy = null;
  }
});

document.addEventListener("click", async ({ target }) => {
  const response = target.dataset.dialog && (await ask(target.dataset.dialog));
  if (response) showDialog(await response.text());
});
