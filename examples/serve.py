"""Serves a model's ONNX export over HTTP, to this machine alone. It needs no PyTorch.

impasto export runs/photos --format onnx --out exported
python examples/serve.py exported 8000
curl 'http://127.0.0.1:8000/?seed=7&label=tulips' --output tulips.png
"""

import io
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import onnxruntime
from PIL import Image


def server_for(folder: Path, port: int) -> ThreadingHTTPServer:
    classes = json.loads((folder / "onnx.json").read_text()).get("classes", [])
    session = onnxruntime.InferenceSession(folder / "generator.onnx")
    shapes = {port.name: port.shape[1:] for port in session.get_inputs()}
    if "sentence" in shapes:
        raise SystemExit("This model reads text. Add its encoder here: see the export's README.md.")

    def draw(seed: str = "0", label: str | None = None) -> bytes:
        if label not in (None, *classes):
            raise ValueError(f"The labels are {classes}.")
        random = np.random.default_rng(int(seed))
        feed = {
            name: random.standard_normal((1, *shape), np.float32)
            if name != "label"
            else np.array([classes.index(label or classes[0])])
            for name, shape in shapes.items()
        }
        pixels = (255 * session.run(None, feed)[0][0]).round().astype(np.uint8).transpose(1, 2, 0)
        Image.fromarray(pixels.squeeze()).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            try:
                status, kind = 200, "image/png"
                body = draw(**dict(parse_qsl(urlsplit(self.path).query)))
            except (TypeError, ValueError) as error:
                status, kind = 400, "text/plain; charset=utf-8"
                body = f"Ask for /?seed=NUMBER&label=NAME. {error}\n".encode()
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            self.wfile.write(body)

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    with server_for(Path(sys.argv[1]), int(sys.argv[2])) as server:
        print(f"Serving on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
