"""Frozen outside networks: their own normalisation, and their fingerprint."""

import json
import shutil

import pytest
import torch
from support import assert_same_bits, stopped_at, train_tiny

import impasto
from impasto.core.errors import UserError
from impasto.evaluation.features import Backbone
from impasto.nn.perceptual import PerceptualDistance

transformers = pytest.importorskip("transformers")

HALVES = {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.25, 0.125]}


def write_backbone(folder, seed=0, preprocessor=None):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1])
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = transformers.ResNetModel(config).eval()
    network.save_pretrained(folder)
    if preprocessor:
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return network


@pytest.mark.parametrize(
    ("preprocessor", "mean", "std"),
    [
        (HALVES, [0.5], [0.5, 0.25, 0.125]),
        (HALVES | {"do_normalize": False}, [0.0], [1.0]),
        ({"image_mean": 51, "image_std": 102, "do_rescale": False}, [0.2], [0.4]),
        (None, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ],
)
def test_a_backbone_gets_its_own_normalisation(preprocessor, mean, std, tmp_path, capsys):
    network = write_backbone(tmp_path, preprocessor=preprocessor)
    images = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    wanted = (images / 255 - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]
    features = Backbone(str(tmp_path), 32, torch.device("cpu"))(images)
    torch.testing.assert_close(features, network(wanted).pooler_output.flatten(1))
    assert ("ImageNet's" in capsys.readouterr().err) == (preprocessor is None)

    distance, seen = PerceptualDistance(str(tmp_path)), []
    distance.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    distance(images / 127.5 - 1, images / 127.5 - 1)
    torch.testing.assert_close(seen[0], wanted)


def test_a_checkpoint_without_a_fingerprint_keeps_its_normalisation(tmp_path):
    write_backbone(tmp_path, preprocessor=HALVES)
    distance = PerceptualDistance(str(tmp_path))
    stored = {"mean": torch.full((3, 1, 1), -0.1), "spread": torch.full((3, 1, 1), 0.45)}
    distance.load_state_dict(stored)
    torch.testing.assert_close({"mean": distance.mean, "spread": distance.spread}, stored)


@pytest.mark.parametrize(("recipe", "more"), [("vqgan", {}), ("munit", {"weights.perceptual": 1})])
def test_a_perceptual_backbone_may_move_but_not_change(recipe, more, shapes, tmp_path):
    write_backbone(tmp_path / "backbone")
    settings = {"perceptual.backbone": str(tmp_path / "backbone"), "train.steps": 2} | more
    straight = train_tiny(recipe, shapes, tmp_path / "straight", settings)
    with stopped_at(1):
        train_tiny(recipe, shapes, tmp_path / "run", settings)
    copy = shutil.copytree(tmp_path / "backbone", tmp_path / "copy")
    write_backbone(tmp_path / "backbone", seed=1)
    with pytest.raises(UserError, match=r"other weights.*perceptual\.backbone=FOLDER"):
        impasto.resume(tmp_path / "run")
    resumed = impasto.resume(tmp_path / "run", settings={"perceptual.backbone": str(copy)})
    assert_same_bits(straight, resumed)
