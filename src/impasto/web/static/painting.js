// Painting a mask on a canvas that lies over a picture.
import { $ } from "./page.js";

const SIDE = 512;

export function setUpPainting(canvas) {
  let last = null;
  function stroke(event) {
    const box = canvas.getBoundingClientRect();
    const here = [
      ((event.clientX - box.left) * canvas.width) / box.width,
      ((event.clientY - box.top) * canvas.height) / box.height,
    ];
    const pen = canvas.getContext("2d");
    Object.assign(pen, { strokeStyle: "#ff5a2b", lineCap: "round", lineWidth: $("#brush").value });
    pen.beginPath();
    pen.moveTo(...(last ?? here));
    pen.lineTo(here[0] + 0.01, here[1]);
    pen.stroke();
    last = here;
  }
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    last = null;
    stroke(event);
  });
  canvas.addEventListener("pointermove", (event) => canvas.hasPointerCapture(event.pointerId) && stroke(event));
  $("#wipe").addEventListener("click", () => canvas.getContext("2d").clearRect(0, 0, SIDE, SIDE));
}

/** Give the canvas the shape of a picture, which also wipes it. */
export function fitTo(canvas, { naturalWidth, naturalHeight }) {
  const scale = SIDE / Math.max(naturalWidth, naturalHeight, 1);
  canvas.width = Math.max(1, Math.round(naturalWidth * scale));
  canvas.height = Math.max(1, Math.round(naturalHeight * scale));
}
