// Uploading what is dropped or chosen: one request for each file, a few at a time.
import { ask, $, $$ } from "./page.js";

const AT_A_TIME = 4;
const zone = $("#drop"), sending = $("#sending"), outcome = $("#outcome");

async function filesUnder(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((...ends) => entry.file(...ends))]];
  const reader = entry.createReader(), found = [];
  for (let batch; (batch = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
    found.push(...(await Promise.all(batch.map(filesUnder))));
  }
  return found.flat();
}

/** The text of an answer. A refusal is shown, and ends the upload. */
async function answerTo(address, options) {
  const response = await ask(address, options);
  const text = (await response?.text()) ?? "";
  if (response?.ok) return text;
  outcome.innerHTML = text;
  throw new Error("The upload was refused.");
}

const tell = (fields) => answerTo("upload", { method: "POST", body: new URLSearchParams(fields) });

/** Upload pairs of a path and a file, and go on to their folder. */
async function upload(files) {
  if (!files.length || !sending.hidden) return;
  const top = files[0][0].split("/")[0];
  const isOneFolder = files.every(([path]) => path.startsWith(`${top}/`));
  const name = isOneFolder ? top : files.length === 1 ? top.replace(/\.[^.]*$/, "") : "dropped";
  const left = [...files];
  let drop, done = 0;
  sending.hidden = false;
  outcome.replaceChildren();

  async function work() {
    for (let next; (next = left.pop()); ) {
      const query = new URLSearchParams({ drop, name: next[0].slice(isOneFolder ? top.length + 1 : 0) });
      await answerTo(`upload?${query}`, { method: "PUT", body: next[1] }).catch((error) => {
        left.length = 0;
        throw error;
      });
      $("progress", sending).value = ++done / files.length;
      $("p", sending).textContent = `${done} of ${files.length} files`;
    }
  }
  const abandon = () => drop && navigator.sendBeacon("upload", new URLSearchParams({ drop, abandon: 1 }));
  addEventListener("pagehide", abandon);
  try {
    drop = await tell({ name });
    const ends = await Promise.allSettled(Array.from({ length: AT_A_TIME }, work));
    if (ends.some((end) => end.reason)) return abandon();
    const address = await tell({ drop });
    location.assign(zone.dataset.next + encodeURIComponent(address));
  } finally {
    removeEventListener("pagehide", abandon);
    sending.hidden = true;
  }
}

for (const input of $$("input", zone)) {
  input.addEventListener("change", async () => {
    const files = [...input.files].map((file) => [file.webkitRelativePath || file.name, file]);
    input.value = "";
    await upload(files);
  });
}
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  zone.classList.add("over");
});
document.addEventListener("dragleave", () => zone.classList.remove("over"));
document.addEventListener("drop", async (event) => {
  event.preventDefault();
  zone.classList.remove("over");
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry(), file = item.getAsFile();
    return entry ? filesUnder(entry) : [[file.name, file]];
  });
  await upload((await Promise.all(found)).flat());
});
