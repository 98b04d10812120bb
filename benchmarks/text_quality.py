"""Whether text-to-image models use the text, beside the published GAN with the same time.

    python benchmarks/text_quality.py DATA --out FOLDER

It also draws our samples for some test captions.
"""

import json
from pathlib import Path

import torch
from photo_scoring import evaluated, photographs, resized
from running import folders, sample, steps_of, table, train
from trials import scored

import impasto
from impasto.io.writing.sheets import contact_sheet

SECONDS, SHOWN, SIDE = 300, 8, 128
OURS = "gan", "diffusion"
PUBLISHED = "gan/efficient-t2i"


def trial(recipe: str, data: Path, run: Path, *settings: str) -> list[str]:
    train(recipe, data, run, SECONDS, 0, "data.flip=true", *settings)
    scores = scored(run, lambda: evaluated(run, data, "kernel_distance", "recall", "caption_match"))
    shares = f"{scores['recall']:.2f}", f"{scores['caption_match']:.2f}"
    return [f"`{recipe}`", f"{steps_of(run):,}", f"{scores['kernel_distance']:.0f}", *shares]


def main() -> None:
    options = folders(__doc__).parse_args()
    data, out = options.data / "oxford_captions128", options.out
    rows = [trial(recipe, data, out / recipe) for recipe in OURS]
    rows.append(trial(PUBLISHED, data, out / "published", "data.size=64", "data.margin=12"))
    table(["Recipe", "Steps", "Kernel distance", "Recall", "`caption_match`"], rows)

    lines = (data / "test" / "metadata.jsonl").read_text("utf-8").splitlines()
    prompts = [json.loads(line)["text"][0] for line in lines[:: len(lines) // SHOWN][:SHOWN]]
    drawn = (sample(out / recipe, prompt=prompts, n=SHOWN) for recipe in OURS)
    columns = torch.stack([resized(photographs(folder), SIDE) for folder in drawn], 1)
    sheet = impasto.Sheet(columns.flatten(0, 1), len(OURS), prompts)
    contact_sheet(sheet).convert("RGB").save(out / "captions.jpg", quality=90)


if __name__ == "__main__":
    main()
