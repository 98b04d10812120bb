"""The peer of `denoise`: CAREamics' Noise2Void on w2s_widefield, for a given time.

    python benchmarks/careamics_peer.py W2S OUT SECONDS

Run it in an environment of its own, with careamics and Pillow. It writes the denoised test pictures
to OUT, as float TIFFs.
"""

import sys
from pathlib import Path

import numpy as np
from careamics import CAREamist
from careamics.config import create_advanced_n2v_config
from PIL import Image


def read(folder: Path) -> np.ndarray:
    return np.stack([np.asarray(Image.open(path), np.float32) for path in sorted(folder.iterdir())])


def main(data: Path, out: Path, seconds: float) -> None:
    out.mkdir(parents=True)
    limit = {"max_time": {"seconds": round(seconds)}}
    config = create_advanced_n2v_config(
        "w2s", "array", "SYX", (64, 64), 16, num_epochs=1000, num_workers=0, trainer_params=limit
    )
    peer = CAREamist(config, work_dir=out.parent, enable_progress_bar=False)
    peer.train(train_data=read(data / "trainA"))
    noisy = read(data / "testA")
    results, _ = peer.predict(noisy, num_workers=0)
    names = sorted(path.stem for path in (data / "testA").iterdir())
    for name, result in zip(names, np.reshape(results, noisy.shape), strict=True):
        Image.fromarray(result.astype(np.float32)).save(out / f"{name}.tif")
    print(peer.trainer.global_step)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
