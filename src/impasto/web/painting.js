// Painting a mask on the canvas #mask, which comes and goes with the playground's form.
() => {
  let last = null;
  const stroke = (event) => {
    const canvas = event.target, box = canvas.getBoundingClientRect();
    const here = [
      (event.clientX - box.left) * canvas.width / box.width,
      (event.clientY - box.top) * canvas.height / box.height,
    ];
    const pen = canvas.getContext("2d");
    Object.assign(pen, {
      strokeStyle: "#fff", lineCap: "round", lineWidth: document.getElementById("brush").value,
    });
    pen.beginPath();
    pen.moveTo(...(last ?? here));
    pen.lineTo(here[0] + 0.01, here[1]);
    pen.stroke();
    last = here;
  };
  document.addEventListener("pointerdown", (event) => {
    last = null;
    if (event.target.id === "mask") stroke(event);
  });
  document.addEventListener("pointermove", (event) => {
    if (event.target.id === "mask" && event.buttons) stroke(event);
    else last = null;
  });
  document.addEventListener("click", (event) => {
    if (event.target.id === "wipe") document.getElementById("mask").getContext("2d").reset();
  });
}
