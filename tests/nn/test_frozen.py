"""Frozen outside networks: their normalisation, their fingerprint, and what they cannot read."""

import json
import shutil
from unittest import mock

import pytest
import torch
from support.networks import write_encoder
from support.runs import assert_same_bits, stopped_at
from support.tiny import train_tiny

import impasto
from impasto.core.errors import UserError
from impasto.core.specs import TextSpec
from impasto.core.text import Prompts
from impasto.evaluation.features import Backbone
from impasto.nn.perceptual import PerceptualDistance
from impasto.nn.text_encoder import TextEncoder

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
def test_a_backbone_gets_its_own_normalisation(preprocessor, mean, std, tmp_path):
    network = write_backbone(tmp_path, preprocessor=preprocessor)
    images = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    wanted = (images / 255 - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]
    features = Backbone(str(tmp_path), 32, torch.device("cpu"))(images)
    torch.testing.assert_close(features, network(wanted).pooler_output.flatten(1))

    distance, seen = PerceptualDistance(str(tmp_path)), []
    distance.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    distance(images / 127.5 - 1, images / 127.5 - 1)
    torch.testing.assert_close(seen[0], wanted)


def test_a_backbone_whose_normalisation_is_unknown_is_refused(tmp_path):
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.ViTConfig(intermediate_size=4, image_size=16, **sizes)
    transformers.ViTModel(config).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"preprocessor_config\.json.*perceptual\.backbone=FOLDER"):
        PerceptualDistance(str(tmp_path))


def test_a_checkpoint_without_a_fingerprint_keeps_its_normalisation(tmp_path):
    write_backbone(tmp_path, preprocessor=HALVES)
    distance = PerceptualDistance(str(tmp_path))
    stored = {"mean": torch.full((3, 1, 1), -0.1), "spread": torch.full((3, 1, 1), 0.45)}
    distance.load_state_dict(stored)
    torch.testing.assert_close({"mean": distance.mean, "spread": distance.spread}, stored)


def test_a_perceptual_backbone_may_move_but_not_change(shapes, tmp_path):
    write_backbone(tmp_path / "backbone")
    settings = {"perceptual.backbone": str(tmp_path / "backbone"), "train.steps": 2}
    straight = train_tiny("vqgan", shapes, tmp_path / "straight", settings)
    with stopped_at(1):
        train_tiny("vqgan", shapes, tmp_path / "run", settings)
    copy = shutil.copytree(tmp_path / "backbone", tmp_path / "copy")
    write_backbone(tmp_path / "backbone", seed=1)
    with pytest.raises(UserError, match=r"other weights.*perceptual\.backbone=FOLDER"):
        impasto.resume(tmp_path / "run")
    resumed = impasto.resume(tmp_path / "run", settings={"perceptual.backbone": str(copy)})
    assert_same_bits(straight, resumed)


@pytest.mark.parametrize("name", ["inception", "clip-vit", "vgg 16/x"])
def test_a_name_that_is_no_repository_is_not_offered(name):
    images = torch.zeros(4, 3, 8, 8)
    with mock.patch("huggingface_hub.snapshot_download") as download:
        with pytest.raises(UserError, match=r"not offered.*facebook/dinov2-small"):
            impasto.evaluate(images, images, backbone=name)
        with pytest.raises(UserError, match="not offered"):
            PerceptualDistance(name)
    assert not download.called


@pytest.fixture(scope="module")
def text_encoder(tmp_path_factory):
    return TextEncoder(str(write_encoder(tmp_path_factory.mktemp("encoder"))))


@pytest.mark.parametrize(
    "texts", [["猫", "狗"], ["แมว"], ["a 🐱", "a 🐶"], ["a red bar", "a réd bar"]]
)
def test_captions_that_the_encoder_cannot_read_are_named(text_encoder, texts):
    warning = text_encoder.unreadable_warning(["one blue square", *texts])
    assert all(repr(text) in warning for text in texts)
    assert "blue" not in warning
    assert "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2" in warning


def test_readable_captions_get_no_warning(text_encoder):
    texts = ["a red bar", "A Red Bar", "a red bar", "a " * 600 + "red", "a " * 600 + "blue"]
    assert text_encoder.unreadable_warning(texts) is None


def test_it_says_once_that_a_text_is_longer_than_it_reads(text_encoder, capsys):
    text_encoder(["a red bar"])
    assert not capsys.readouterr().err
    for _ in range(2):
        text_encoder(["a " * 600])
    assert capsys.readouterr().err.count("reads a text's first") == 1


def test_an_unreadable_prompt_gets_one_warning(text_encoder, capsys):
    prompts = Prompts(TextSpec(width=32, encoder=text_encoder.name, probe=text_encoder.probe))
    prompts("a red bar")
    assert not capsys.readouterr().err
    for _ in range(2):
        prompts(["猫", "狗"])
    assert capsys.readouterr().err.count("of these prompts") == 1
