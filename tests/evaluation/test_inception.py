"""Standard FID, KID and Inception score, on stand-in weights: the real ones need a download."""

import importlib.util
import os
import shutil
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from support.tiny import train_tiny

import impasto
from impasto.evaluation import inception

ALL = "fid,kid,inception_score"


@pytest.fixture(scope="module")
def library():
    """torch-fidelity, to compare with. It imports torchvision for parts that are not used here."""
    names = ["", ".datasets", ".transforms", ".transforms.functional"]
    fake = mock.MagicMock(**dict.fromkeys(["CIFAR10", "CIFAR100", "STL10"], object))
    absent = [] if importlib.util.find_spec("torchvision") else [f"torchvision{n}" for n in names]
    sys.modules.update(dict.fromkeys(absent, fake))
    sys.path.append(aside := os.path.join(sys.prefix, "fidelity"))  # where `make` puts it
    try:
        return pytest.importorskip("torch_fidelity")
    finally:
        sys.path.remove(aside)
        for name in absent:
            del sys.modules[name]


class Small(torch.nn.Linear):
    """In Inception's place, where only the plumbing is tested."""

    def __init__(self):
        super().__init__(12, 8)

    def features_and_logits(self, images):
        found = super().forward(torch.nn.functional.adaptive_avg_pool2d(images / 255, 2).flatten(1))
        return found, 9 * found


@pytest.fixture
def weights(tmp_path, monkeypatch):
    monkeypatch.setattr(inception, "InceptionNetwork", Small)
    monkeypatch.setattr(inception, "WIDTH", 8)
    monkeypatch.setattr(
        torch.hub, "load_state_dict_from_url", mock.Mock(side_effect=OSError("offline"))
    )
    for name in "ab":
        torch.save(torch.nn.Linear(12, 8).state_dict(), tmp_path / f"{name}.pth")
    return tmp_path / "a.pth"


def test_the_three_formulas_are_the_librarys(library):
    generator = torch.Generator().manual_seed(0)
    first, second = (torch.rand(n, 8, generator=generator) * n / 20 for n in (23, 31))
    kid = library.metric_kid.kid_features_to_metric(first, second, kid_subset_size=9, verbose=False)
    assert inception._kernel_distance(first, second, 9) == pytest.approx([*kid.values()], rel=1e-4)
    score = library.metric_isc.isc_features_to_metric(9 * first, 4)
    assert inception._inception_score(9 * first, 4) == pytest.approx([*score.values()])
    sides = map(library.metric_fid.fid_features_to_statistics, (first, second))
    (fid,) = library.metric_fid.fid_statistics_to_metric(*sides, False).values()
    references = (inception.Reference.of(features, "") for features in (first, second))
    assert inception._frechet_distance(*references) == pytest.approx(fid, rel=1e-5)


@pytest.mark.slow
def test_the_scores_are_the_librarys_own_on_the_same_weights(library, tmp_path):
    kind = sys.modules["torch_fidelity.feature_extractor_inceptionv3"].FeatureExtractorInceptionV3
    with mock.patch("torch.load"), mock.patch.object(kind, "load_state_dict"):
        network = kind("", ["2048"], "none")
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(network.state_dict(), file := tmp_path / "weights.pth")
    sets = []
    for name, size, top in (("a", 20, 255), ("b", 260, 120)):
        sets.append(torch.randint(0, top, (3, 3, size, size), dtype=torch.uint8))
        (tmp_path / name).mkdir()
        for number, image in enumerate(sets[-1].permute(0, 2, 3, 1).numpy()):
            Image.fromarray(image).save(tmp_path / name / f"{number}.png")
    ours = impasto.evaluate(tmp_path / "a", tmp_path / "b", metrics=ALL, inception=file)
    theirs = library.calculate_metrics(
        **{f"input{n}": torch.utils.data.Subset(own, range(3)) for n, own in enumerate(sets, 1)},
        **dict.fromkeys(["fid", "kid", "isc"], True),
        **dict.fromkeys(["cuda", "verbose", "cache", "save_cpu_ram"], False),
        feature_extractor_weights_path=str(file),
        isc_splits=1,
        kid_subset_size=3,
    )
    names = "frechet_inception_distance", "kernel_inception_distance_mean", "inception_score_mean"
    assert list(ours["metrics"].values()) == pytest.approx([theirs[n] for n in names], rel=1e-3)


def test_a_saved_reference_gives_the_same_scores_for_folders_and_models(
    weights, shapes, trained, tmp_path, cli
):
    own, file = {"metrics": ALL, "inception": weights}, tmp_path / "real.npz"
    direct = impasto.evaluate(shapes / "red", shapes, save_reference=file, **own)
    assert impasto.evaluate(shapes / "red", file, **own)["metrics"] == direct["metrics"]
    assert any("not the standard file" in text for text in direct["warnings"])
    assert direct["metrics"]["fid"] > 100 * abs(
        impasto.evaluate(shapes, file, **own)["metrics"]["fid"]
    )

    model = shutil.copytree(trained["diffusion"] / "model", tmp_path / "model")
    for data in ([file], [shapes, "--unseen"]):
        words = "--metrics", "fid", "--inception", weights, "-n", 8, "--steps", 2
        assert "steps=2" in cli("eval", model, *data, *words).out
    with pytest.raises(impasto.UserError, match="other weights"):
        impasto.evaluate(shapes, file, inception=tmp_path / "b.pth")

    with np.load(file) as arrays:  # as other tools write them
        np.savez(tmp_path / "theirs.npz", mu=arrays["mu"], sigma=arrays["sigma"])
    found = impasto.evaluate(shapes / "red", tmp_path / "theirs.npz", inception=weights)
    assert found["metrics"] == {"fid": direct["metrics"]["fid"]}
    with pytest.raises(impasto.UserError, match="no features for kid"):
        impasto.evaluate(shapes, tmp_path / "theirs.npz", **own)


def test_fid_is_logged_in_training_and_can_choose_the_best(weights, shapes, tmp_path):
    own = {"best": "fid", "samples": 4, "inception": str(weights)}
    run = train_tiny("gan", shapes, tmp_path / "run", {"evaluation": own, "data.holdout": 0.5})
    assert impasto.info(run)["best"]["by"] == "evaluation/fid"


class Making:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_weights_that_cannot_be_had_are_explained_and_never_run(weights, shapes, tmp_path):
    torch.save({"weight": Making(tmp_path / "made")}, tmp_path / "code.pth")
    torch.save({"other": torch.ones(1)}, tmp_path / "other.pth")
    cases = {None: "offline.*--inception", "code.pth": "no file of weights", "other.pth": "another"}
    for name, message in cases.items():
        with pytest.raises(impasto.UserError, match=message):
            impasto.evaluate(shapes, shapes, metrics="fid", inception=name and tmp_path / name)
    assert not (tmp_path / "made").exists()
    (tmp_path / "bad.npz").write_text("no")
    with pytest.raises(impasto.UserError, match="no reference statistics"):
        impasto.evaluate(shapes, tmp_path / "bad.npz", inception=weights)
