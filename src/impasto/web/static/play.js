// The playground. Generate sends the form's own controls, and the mask that is in sight.
import { ask, send, showWorking, $, $$ } from "./page.js";
import { fitTo, setUpPainting } from "./painting.js";

const LEAD_IN = 2; // seconds of a song that are played before its first new note
const form = $("#request"), results = $("#results"), canvas = $("#mask");
const fields = form ? $$("[data-name]", form) : [];

const named = (name) => fields.find((field) => field.dataset.name === name);
const controls = (field) => $$("[name]", field);
const holdsAValue = (control) => (control.type === "checkbox" ? control.checked : control.value !== "");
const isFilled = (field) => controls(field).some(holdsAValue);

/** Switch off the fields that others rule out, and name those that are set but folded away. */
function settle() {
  for (const field of fields) {
    const { rivals, needs } = field.dataset;
    field.hidden = Boolean(needs) && !isFilled(named(needs));
    const isOff = field.hidden || rivals.split(" ").some((name) => name && isFilled(named(name)));
    for (const control of $$("input, select, textarea, button", field)) control.disabled = isOff;
    const slider = $(".number input[type=range]", field), number = slider?.nextElementSibling;
    slider?.classList.toggle("unset", number.value === "");
    if (number?.value) slider.value = number.value;
  }
  for (const fold of $$("details", form)) {
    const set = fields.filter((field) => fold.contains(field) && isFilled(field));
    $(".set", fold).textContent = set.map((field) => field.dataset.label).join(", ");
  }
}

async function showFiles(field) {
  const input = $("input[type=file]", field), [file] = input.files, easel = $(".easel", field);
  const names = [...input.files].map(({ name }) => name).join(", ");
  $(".names", field).textContent = names || "Drop or choose a file";
  $(".clear", field).hidden = !file;
  for (const part of $$(".easel, .tools", field)) part.hidden = true;
  $(".problem", field)?.remove();
  if (canvas && field.contains(canvas)) canvas.width = 1;
  if (!file || field.matches(".song") || file.type.startsWith("video/") || /\.(zip|mkv|mts)$/i.test(file.name)) return;

  const body = new FormData();
  body.set("file", file);
  const response = await ask("view", { method: "POST", body });
  const answer = await (response?.ok ? response.blob() : response?.text());
  if (!response || input.files[0] !== file) return;
  if (!response.ok) return easel.insertAdjacentHTML("afterend", answer);
  const picture = $("img", easel);
  URL.revokeObjectURL(picture.src);
  picture.src = URL.createObjectURL(answer);
  await picture.decode();
  if (input.files[0] !== file) return;
  if (canvas && field.contains(canvas)) fitTo(canvas, picture);
  for (const part of $$(".easel, .tools", field)) part.hidden = false;
}

/** Begin a song just before what is new in it, and keep the place that is heard in sight. */
function follow(audio) {
  const roll = $(".roll", audio.parentElement), { seconds, firstChange } = audio.dataset;
  const start = Math.max(0, firstChange - LEAD_IN);
  audio.currentTime = start;
  if (!roll || !+seconds) return;
  function mark() {
    const needle = Object.assign($("i", roll), { hidden: false });
    needle.style.left = `${100 * Math.min(1, audio.currentTime / seconds)}%`;
    const x = needle.offsetLeft - roll.scrollLeft;
    if (x < 0 || x > 0.8 * roll.clientWidth) roll.scrollLeft = needle.offsetLeft - 0.15 * roll.clientWidth;
  }
  audio.addEventListener("timeupdate", mark);
  $("img", roll).decode().then(mark);
}

function scrollToResults(behavior) {
  const { top } = results.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) results.scrollIntoView({ behavior });
}

async function generate(event) {
  event.preventDefault();
  if (form.ariaBusy) return;
  showWorking(results, "Working");
  scrollToResults("smooth");
  await send(form, null, async (body) => {
    if (canvas) body.set("mask", await new Promise((done) => canvas.toBlob(done)), "mask.png");
  });
  $$("audio", results).forEach(follow);
  const complaint = $(".problem", results)?.textContent ?? "";
  for (const field of fields) {
    const isNamed = complaint.includes(`“${field.dataset.label}”`);
    field.classList.toggle("named", isNamed);
    if (isNamed) field.closest("details")?.setAttribute("open", "");
  }
  scrollToResults("auto");
}

$("#model")?.addEventListener("change", ({ target }) => target.form.submit());
// Back can bring this page back as it was left, with the next model in its list.
addEventListener("pageshow", () => $("#choice")?.reset());

if (form) {
  if (canvas) setUpPainting(canvas);
  form.addEventListener("submit", generate);
  form.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
  form.addEventListener("input", ({ target }) => {
    if (target.matches(".number input[type=range]")) target.nextElementSibling.value = target.value;
    settle();
  });
  form.addEventListener("change", ({ target }) => {
    if (target.type === "file") showFiles(target.closest(".field"));
    settle();
  });
  form.addEventListener("click", ({ target }) => {
    const field = target.closest(".field");
    if (target.matches(".clear")) {
      $("input[type=file]", field).value = "";
      showFiles(field);
    }
    if (target.matches("[data-shuffle]")) controls(field)[0].value = Math.floor(Math.random() * 1e6);
    settle();
  });
  // A duplicated or restored tab may begin with values in its controls.
  for (const field of fields) if ($("input[type=file]", field)) showFiles(field);
  settle();
}
