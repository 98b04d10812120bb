"""The critic on frozen features: its pyramid, its jitter and its evened gradients."""

import huggingface_hub
import pytest
import torch
import transformers
from support.networks import tiny_backbone, write_encoder
from torch.nn.functional import affine_grid, grid_sample

from impasto import UserError
from impasto.core.condition import Condition, ConditionSpec
from impasto.core.seeds import Noise
from impasto.nn.adaptive_weight import LossWithGradient
from impasto.nn.augment import Jitter, resampled
from impasto.nn.critic import Critic
from impasto.storage.hub import fetch_folder


def pictures(*shape):
    return 2 * torch.rand(shape, generator=torch.Generator().manual_seed(0)) - 1


def critic(shape=(3, 32, 32), **settings):
    config = Critic.Config(**{"backbone": str(tiny_backbone()), "width": 8} | settings)
    return Critic(config, shape=shape, condition=ConditionSpec())


def noise(count):
    return Noise(0, rows=range(count), total=count)


def test_the_features_are_those_of_the_network_as_transformers_runs_it():
    images, network = (
        pictures(2, 3, 32, 32),
        transformers.AutoModel.from_pretrained(tiny_backbone()),
    )
    expected = network.eval()(2 * images, output_hidden_states=True).hidden_states[1:]
    torch.testing.assert_close(critic().pyramid(images), list(expected), atol=1e-5, rtol=1e-4)


def test_after_measuring_the_features_are_centred_and_of_one_scale():
    own, images = critic(), pictures(16, 3, 32, 32)
    own.measure(images.split(5))
    for features in own.pyramid(images):
        assert features.mean((0, 2, 3)).abs().max() < 1e-4
        assert 0.8 < features.std((0, 2, 3)).max() < 1.05


def test_the_backbone_is_in_no_state_dict_and_gets_no_gradient():
    own = critic()
    assert [key for key in own.state_dict() if "backbone" in key] == [
        "pyramid.backbone.fingerprint"
    ]
    assert {p for p in own.parameters() if p.requires_grad} == set(own.heads.parameters())


@pytest.mark.parametrize("shape", [(1, 9, 14), (4, 40, 24), (3, 130, 130)])
def test_any_picture_gets_a_score_and_a_gradient(shape):
    own, images = critic(shape, side=32), pictures(2, *shape).requires_grad_()
    views = own.views(images)
    own.adversarial_term(views, Condition()).backward()
    assert own(views, Condition()).shape == (2,)
    assert images.grad.abs().sum((0, 2, 3)).all()
    assert views[0].shape[2] <= 12  # a large picture is shrunk for the backbone alone
    assert views[-1].numel() >= images.numel()


@pytest.mark.parametrize("confidence", [1e-6, 1e3])
def test_an_evened_gradient_is_as_long_as_that_of_a_mean_absolute_error(confidence):
    x, y = (pictures(3, 2, 4, 4).requires_grad_() for _ in range(2))
    term = LossWithGradient(lambda x: confidence * x.sin(), x).evened()
    (term + y.abs().mean()).backward()
    torch.testing.assert_close(x.grad.flatten(1).norm(dim=1), y.grad.flatten(1).norm(dim=1))
    assert torch.cosine_similarity(x.grad.flatten(1), x.cos().flatten(1)).min() > 0.9999
    assert term.item() == pytest.approx(confidence * x.sin().mean().item(), 1e-4)


def test_resampling_agrees_with_grid_sample():
    images, step, shift = (
        pictures(2, 3, 9, 12),
        torch.tensor([[1.2], [-0.8]]),
        torch.tensor([[2.0], [-1]]),
    )
    theta = torch.eye(2, 3).repeat(2, 1, 1)
    theta[:, 0, :1], theta[:, 0, 2:] = step, shift / 5.5
    grid = affine_grid(theta, images.shape, align_corners=True)
    expected = grid_sample(images, grid, padding_mode="reflection", align_corners=True)
    torch.testing.assert_close(resampled(images, 3, step, shift), expected)


def test_jitter_mirrors_well_under_half_and_at_strength_0_does_nothing():
    ramps = torch.linspace(-0.5, 0.5, 16).expand(400, 3, 16, 16)
    seen = Jitter(noise(400))(ramps)
    assert 0.18 < (seen[:, 0, 8, 4] > seen[:, 0, 8, 11]).float().mean() < 0.32
    torch.testing.assert_close(Jitter(noise(400), 0)(ramps), ramps)


def test_an_unfit_backbone_is_named(tmp_path):
    with pytest.raises(UserError, match="needs a ResNet of 4 stages"):
        critic(stages=4)
    with pytest.raises(UserError, match="takes no images"):
        critic(backbone=str(write_encoder(tmp_path)))


def test_offline_the_message_names_the_setting_that_trains_without(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(
        UserError, match=r"critic.backbone=FOLDER. Or train without it: critic=null"
    ):
        Critic(Critic.Config(), shape=(3, 64, 64), condition=ConditionSpec())


def test_a_pinned_network_is_announced_and_fetched_once(monkeypatch, tmp_path, capsys):
    commit, asked = "a" * 40, []

    def download(name, revision, **_):
        asked.append(revision)
        (folder := tmp_path / "models--some--net" / "snapshots" / revision).mkdir(parents=True)
        for file in ("config.json", "model.safetensors"):
            (folder / file).touch()
        return folder

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    first, second = (fetch_folder("some/net", commit, purpose="The critic") for _ in range(2))
    assert (first, asked) == (second, [commit])
    assert capsys.readouterr().err.count("downloaded once") == 1
