import { keepLive, $ } from "./page.js";

const memory = `compared in ${$("#comparison").dataset.folder}`;
if (!location.search && localStorage[memory]) location.replace(`compare?${localStorage[memory]}`);

document.addEventListener("change", ({ target }) => {
  localStorage[memory] = new URLSearchParams(new FormData(target.form));
  location.replace(`compare?${localStorage[memory]}`);
});
keepLive();
