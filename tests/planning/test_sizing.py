"""How runs are sized from a device's speed and memory, and what a dry run reports."""

import json
import re
from itertools import pairwise, product

import pytest
import torch
from support.networks import tiny_backbone
from support.pictures import write_noise
from support.pipelines import tiny_base
from support.runs import snapshot
from support.songs import songs_beside
from support.tiny import TINY, tiny_teacher, translates
from torch import nn

import impasto
from impasto import Budget, DataSpec, Loss, Phase, Recipe
from impasto.core import catalog
from impasto.data.pairs.spec import Domains, PairSpec
from impasto.data.pixels.kind import largest_side
from impasto.engine.settings import TrainSettings
from impasto.planning import cost, hardware
from impasto.planning.batches import fitted_to_memory
from impasto.planning.budget import budget_of
from impasto.planning.completion import complete
from impasto.planning.hardware import Hardware
from impasto.runs import folder

CPU = torch.device("cpu")
CORE = Hardware("cpu", "CPU", 90e9, 16 * 10**9)
MAC = Hardware("mps", "a laptop's GPU", 3e12, 11 * 10**9)
CARD = Hardware("cuda", "an ordinary card", 26e12, 12 * 10**9)
LARGE_CARD = Hardware("cuda", "a large card", 120e12, 80 * 10**9)


def budget_on(device, minutes, processes=1):
    train = TrainSettings(minutes=minutes)
    return budget_of(train, CPU, 5000, processes=processes, hardware=device)


def sized(recipe, budget, side=None, gpus=1, given=None):
    """The settings for large pictures from scratch, and their recipe, without its numbers."""
    has_critic = "critic" in catalog.find("recipe", recipe).Config.model_fields
    given = (given or {}) | ({"critic": None} if has_critic else {})
    side = side or largest_side(budget)
    spec = DataSpec(channels=3, height=side, width=side)
    if translates(recipe):
        spec = PairSpec(**dict(spec), domains=Domains(channels_b=3, paired=True))
    config = complete(recipe, given, spec, budget, CPU, gpus)
    with torch.device("meta"):
        return config, catalog.find("recipe", recipe)(config.of_recipe, spec)


@pytest.fixture
def device(monkeypatch):
    """Call it with what the measurement is to find."""
    return lambda found: monkeypatch.setattr(hardware, "measure", lambda *_: found)


def test_measuring_leaves_threads_and_random_numbers_alone(monkeypatch):
    monkeypatch.setattr(hardware, "_SECONDS_OF_TIMING", 0.02)
    with hardware.using_threads(2):
        state = torch.get_rng_state()
        found = hardware.measure(CPU, TrainSettings())
        assert torch.get_num_threads() == 2
    assert torch.equal(torch.get_rng_state(), state)
    assert 1e8 < found.peak_flops < 1e14


@pytest.mark.parametrize(
    ("gigaflops", "minutes", "nominal_minutes"),
    [(90, 60, 60), (50, 60, 60), (170, 60, 60), (10, 10, 10), (2000, 3, 3), (200, 60, 110)],
)
def test_a_core_counts_as_nominal_unless_it_is_far_off_and_the_run_long(
    gigaflops, minutes, nominal_minutes
):
    budget = budget_on(Hardware("cpu", "CPU", gigaflops * 1e9, None), minutes)
    assert budget.flops == pytest.approx(3e10 * 60 * nominal_minutes)


def test_a_faster_card_buys_more_and_noise_buys_nothing():
    assert budget_on(LARGE_CARD, 30).flops == 4 * budget_on(CARD, 30).flops
    noisy = Hardware("cuda", "the same", 1.1 * CARD.peak_flops, CARD.memory)
    assert budget_on(noisy, 30) == budget_on(CARD, 30)


@pytest.mark.parametrize(
    ("minutes", "width", "batch_size"), [(1, 32, 16), (10, 32, 16), (20, 48, 32), (60, 64, 32)]
)
def test_short_runs_on_a_cpu_get_their_tuned_sizes(minutes, width, batch_size):
    config, recipe = sized("diffusion", budget_on(CORE, minutes))
    network = config.tree()["model"]["network"]
    assert (recipe.model.spec.height, config.shared.train.batch_size) == (64, batch_size)
    assert (network["width"], network["multipliers"], network["patch"]) == (width, [1, 2], 4)


@pytest.mark.slow(but=["diffusion"])
@pytest.mark.parametrize("name", ["diffusion", "gan", "vqvae", "dvae", "pix2pix", "cyclegan"])
def test_sizes_grow_steadily_from_a_minute_to_a_day_on_a_card(name):
    def sizes(minutes):
        _, recipe = sized(name, budget_on(LARGE_CARD, minutes))
        weights = sum(weight.numel() for weight in recipe.model.parameters())
        return weights, recipe.model.spec.height

    weights, sides = zip(*(sizes(3**power) for power in range(8)), strict=True)
    # A smaller patch is more work, with slightly fewer weights in the first and last layer.
    assert all(0.9 * less < more < 6 * less for less, more in pairwise(weights)), weights
    # Tokenizers and translators work locally, and have their full size within some hours.
    growing = weights if name in ("diffusion", "gan") else weights[:5]
    assert all(less < more for less, more in zip(growing, growing[2:], strict=False))
    assert list(sides) == sorted(sides)


def test_the_side_follows_from_the_speed_and_the_memory():
    small = Hardware("cuda", "fast, with little memory", LARGE_CARD.peak_flops, 4 * 10**9)
    runs = (CORE, 60), (MAC, 60), (CARD, 60), (LARGE_CARD, 1440), (small, 1440)
    assert [largest_side(budget_on(*run)) for run in runs] == [64, 128, 256, 512, 256]


@pytest.mark.parametrize("flops", [1e12, 1e14, 3e16, 1e19])
def test_a_patch_of_a_large_picture_fits_into_its_channels(flops):
    spec, budget = DataSpec(channels=3, height=1024, width=1024), Budget(flops, "cuda", 5000)
    denoiser = complete("diffusion", {}, spec, budget, CPU).tree()["model"]["network"]
    assert 3 * denoiser["patch"] ** 2 <= 1.5 * denoiser["width"]
    generator = complete("gan", {"critic": None}, spec, budget, CPU).tree()["model"]["network"]
    assert 3 * generator["patch"] ** 2 <= 3 * generator["widths"][-1]


@pytest.mark.slow(but=["diffusion-60"])
@pytest.mark.parametrize("minutes", [60, 10_000])
@pytest.mark.parametrize("name", ["diffusion", "gan", "vqgan", "cyclegan"])
def test_a_run_on_an_ordinary_card_fits_and_takes_thousands_of_steps(name, minutes):
    budget = budget_on(CARD, minutes)
    config, recipe = sized(name, budget)
    image = torch.zeros(1, *recipe.model.spec.shape)
    counted = cost.count(recipe, {"a": image, "b": image} if translates(name) else {"image": image})
    train = fitted_to_memory(config, counted, budget, 1).shared.train
    assert image.shape[-1] >= 256
    assert counted.memory(train.micro_batch_size) < CARD.memory
    assert budget.flops / counted.example_flops / train.batch_size > 5000


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    """The backbone's shapes, with random weights."""
    import transformers

    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    folder = tmp_path_factory.mktemp("resnet18")
    transformers.ResNetModel(transformers.ResNetConfig(**sizes)).save_pretrained(folder)
    return str(folder)


@pytest.mark.slow(but=["gan-60"])
@pytest.mark.parametrize(
    ("name", "minutes"),
    [
        *product(["gan", "diffusion"], [60, 10_000]),
        *product(["gan/photos-256", "gan/photos-1024"], [720]),
        *product(["diffusion/latent-256", "diffusion/latent-1024"], [10_000]),
    ],
)
def test_photographs_on_an_ordinary_card_get_256_pixels_or_more_and_fit(
    name, minutes, resnet18, device, tmp_path
):
    device(CARD)
    key = "autoencoder." * name.startswith("diffusion") + "critic.backbone"
    settings = {"train.minutes": minutes, key: resnet18}
    found = impasto.dry_run(name, LargePhotographs(), out=tmp_path, settings=settings)
    assert found["settings"]["data"]["size"] >= 256
    for stage in (found, found.get("first_stage", found)):
        assert stage["estimates"]["memory"] < CARD.memory
        assert stage["estimates"]["steps"] > 4000


class LargePhotographs(torch.utils.data.Dataset):
    def __len__(self):
        return 5000

    def __getitem__(self, index):
        return torch.full((1, 1, 1), index / 5000).expand(3, 1024, 1024)


@pytest.mark.parametrize("name", ["gan", "diffusion", "autoencoder"])
def test_the_side_of_photographs_doubles_from_128_and_is_256_within_an_hour_of_a_core(name):
    def side(flops):
        return catalog.find("recipe", name).largest_side(Budget(flops, "cpu", 1000), {})

    assert list(dict.fromkeys(side(1e13 * 2**power) for power in range(22))) == [
        128,
        256,
        512,
        1024,
    ]
    assert side(60 * 60 * 15e9) == 256  # at half the nominal speed


@pytest.mark.parametrize(
    ("name", "given"),
    [("gan", {"model": {"network": "thin"}}), ("diffusion", {"tokenizer": "a/b"})],
)
def test_the_side_of_whole_pictures_grows_in_small_steps_and_falls_with_more_data(name, given):
    def side(flops, items=1000):
        return catalog.find("recipe", name).largest_side(Budget(flops, "cuda", items), given)

    sides = [side(1e13 * 2**power) for power in range(22)]
    assert (sides[0], sides[-1]) == (64, 1024)
    assert all(less <= more <= 1.25 * less for less, more in pairwise(sides))
    assert side(1e16, 100) > side(1e16, 10**6)


def test_the_next_size_is_named_with_a_length_that_buys_it(tmp_path, device, capsys):
    device(CORE)
    data = write_noise(tmp_path / "data" / "a.png", (150, 300)).parent

    def planned(minutes, **more):
        settings = {"train.minutes": minutes, "critic.backbone": str(tiny_backbone()), **more}
        size = impasto.dry_run("gan", data, out=tmp_path / "run", settings=settings)["data"]
        return size["images"].partition(",")[0], capsys.readouterr().err

    size, said = planned(1)
    minutes = int(re.search(r"The next size, about .*, would need train.minutes=(\d+)", said)[1])
    assert (size, planned(minutes)[0]) == ("88x176", "150x300")
    assert "next size" not in planned(1, **{"data.size": 64})[1] + planned(10**5)[1]


@pytest.mark.parametrize(
    ("kind", "gigabytes", "processes", "expected"),
    [
        ("cuda", 80, 1, 96),
        ("cuda", 12, 1, 48),
        ("cuda", 80, 4, 24),
        ("cuda", 1, 1, 1),
        ("cpu", 80, 1, 16),
        ("cpu", 3, 1, 8),
    ],
)
def test_the_micro_batch_is_the_largest_that_fits(kind, gigabytes, processes, expected):
    budget = Budget(1e13, kind, 5000, gigabytes * 10**9)
    given = {"train": {"batch_size": 96, "micro_batch_size": 16}}
    config = complete("diffusion", given, DataSpec(channels=1, height=8, width=8), budget, CPU)
    counted = cost.Cost(state_bytes=10**8, example_bytes=10**8, example_flops=1)
    train = fitted_to_memory(config, counted, budget, processes).shared.train
    assert (train.batch_size, train.micro_batch_size) == (96, expected)


def test_the_batch_grows_with_the_gpus_unless_it_is_given():
    def train(gpus, **given):
        spec, budget = DataSpec(channels=3, height=64, width=64), budget_on(CARD, 60)
        return complete("gan", {"train": given}, spec, budget, CPU, gpus).shared.train

    assert train(1).batch_size < train(2).batch_size < train(8).batch_size
    assert train(3).batch_size % (3 * train(3).micro_batch_size) == 0
    assert train(8, batch_size=24).batch_size == 24


class Linear(Recipe):
    """One layer from an 8x8 image to 100 numbers."""

    def __init__(self, config, spec):
        super().__init__()
        self.model = nn.Linear(192, 100, bias=False)

    def groups(self):
        return {"main": [self.model]}

    def phases(self):
        return [Phase("main", self.loss, "main", every=2)]

    def loss(self, batch, step):
        return Loss({"size": self.model(batch["image"].flatten(1)).square().mean()})


class ReadsValues(Linear):
    def loss(self, batch, step):
        return super().loss(batch, step) if batch["image"].any() else None


def test_the_count_of_one_layer_is_exact():
    recipe = Linear(None, None)
    counted = cost.count(recipe, {"image": torch.zeros(1, 3, 8, 8)})
    # Two products, for the result and for the weight's gradient, in every other step.
    assert counted == cost.Cost(6 * 4 * 19_200, 4 * (192 + 100), 2 * 2 * 19_200 // 2)
    assert recipe.model.weight.is_cpu
    assert recipe.model.weight.grad is None


def test_a_recipe_that_cannot_be_counted_says_so_and_trains(shapes, tmp_path, device, capsys):
    device(CARD)
    settings = {"train.minutes": 0.002, "optimizers.main.lr": 0.01}
    found = impasto.dry_run(ReadsValues, shapes, out=tmp_path / "run", settings=settings)
    assert set(found["estimates"].values()) == {None}
    assert impasto.train(ReadsValues, shapes, out=tmp_path / "run", settings=settings).step > 0
    assert "The micro-batch stays 32, as a step cannot be counted" in capsys.readouterr().err


@pytest.mark.slow(but=["gan", "vqvae"])
@pytest.mark.parametrize("recipe", catalog.names("recipe"))
def test_every_recipe_can_be_counted(recipe, shapes, tmp_path, device, request):
    device(CORE)
    data = [shapes / "red", shapes / "blue"] if translates(recipe) else shapes
    data = songs_beside(shapes) if recipe == "music" else data
    needs = {"tokenizer": request.getfixturevalue("tokenizer")} if recipe == "prior" else {}
    needs |= {"teacher": str(tiny_teacher(shapes))} if recipe == "distill" else {}
    needs |= {"base": str(tiny_base("xl"))} if recipe == "lora" else {}
    found = impasto.dry_run(recipe, data, out=tmp_path / "run", settings=TINY[recipe] | needs)
    assert found["estimates"]["flops_per_step"] > 0
    assert found["estimates"]["steps"] == 8


def test_with_steps_nothing_depends_on_the_device_or_their_number(tmp_path, device):
    data = write_noise(tmp_path / "data" / "a.png", (200, 200)).parent

    def settings(found, devices):
        device(found)
        options = {"out": tmp_path / "run", "settings": {"train.steps": 500}, "devices": devices}
        return impasto.dry_run("vqvae", data, **options)["settings"]

    assert settings(CORE, 1) == settings(LARGE_CARD, 4)


def test_a_dry_run_chooses_what_training_does_and_a_resume_keeps_it(cli, shapes, tmp_path, device):
    out = tmp_path / "run"
    command = "train", "vqvae", shapes, "train.minutes=0.002", "train.batch_size=4", "--out", out
    tight = Hardware("cuda", "with no room beside PyTorch itself", 1e11, 1_200_000_000)
    device(tight)
    found = json.loads(cli(*command, "--dry-run", "--json").out)
    assert not out.exists()
    assert found["micro_batch_size"] < found["batch_size"]
    assert found["estimates"]["memory"] < tight.memory

    assert cli(*command).status == 0
    assert folder.read_config(out)[1] == found["settings"]
    assert json.loads((out / "sizing.json").read_text())["device"]["peak_flops"] == 1e11

    device(LARGE_CARD)
    before, step = snapshot(out), impasto.Run(out).step
    assert f"already finished, at step {step}" in cli(*command, "--dry-run").out
    longer = impasto.dry_run("vqvae", shapes, out=out, settings={"train.steps": step + 10})
    assert (longer["resumes_from"], longer["estimates"]["steps"]) == (step, step + 10)
    assert longer["micro_batch_size"] == found["micro_batch_size"]
    assert longer["settings"]["model"] == found["settings"]["model"]
    assert snapshot(out) == before


def test_json_needs_a_dry_run(cli, shapes, tmp_path):
    outcome = cli("train", "gan", shapes, "--out", tmp_path / "run", "--json")
    assert (outcome.status, "--json is for --dry-run" in outcome.err) == (2, True)
