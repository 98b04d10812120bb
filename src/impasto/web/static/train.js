import { ask, send, showWorking, $ } from "./page.js";

const PAUSE = 600;

/** Gives a function that fills `target` with the answer to the form as it is now, and to no earlier one. */
function follower(form, address, target, pause) {
  let asking, timer;
  return (waitingText) => {
    asking?.abort();
    clearTimeout(timer);
    if (!new FormData(form).get("goal")) return;
    if (waitingText) showWorking(target, waitingText);
    const { signal } = (asking = new AbortController());
    timer = setTimeout(async () => {
      const response = await ask(address, { method: "POST", body: new FormData(form), signal });
      const markup = await response?.text().catch(() => "");
      if (!signal.aborted) target.innerHTML = response?.ok || waitingText ? (markup ?? "") : "";
    }, pause);
  };
}

const findings = $("#findings");
findings.innerHTML = (await (await ask(findings.dataset.from))?.text()) ?? "";
const form = $("#order");
if (form) {
  const showCommand = follower(form, "command", $("#command"), 100);
  const showForecast = follower(form, "forecast", $("#forecast"), PAUSE);
  const update = (changed) => {
    $("#outcome").replaceChildren();
    showCommand();
    if (changed !== "name") showForecast("Working out what this time buys");
  };
  form.addEventListener("input", ({ target }) => update(target.name));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    send(form);
  });
  update();
}
