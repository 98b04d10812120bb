"""Settings: how they are read, layered, sized and shown."""

import codecs
import re

import pytest
import torch
from hypothesis import given, strategies as st
from support.tiny import translates

import impasto
from impasto import Budget, DataSpec, UserError
from impasto.core import catalog
from impasto.core.catalog import find
from impasto.core.settings import flatten, merge, nest
from impasto.data.midi import kind
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.spec import Part
from impasto.data.pairs.spec import Domains, PairSpec
from impasto.engine.settings import TrainSettings
from impasto.planning.budget import budget_of
from impasto.planning.completion import complete, preliminary
from impasto.planning.config import layered, presets, read_recipe
from impasto.planning.yaml_settings import parse_overrides, read_yaml, to_yaml

CPU = torch.device("cpu")
PHOTOS = DataSpec(channels=3, height=64, width=64)
# The others take their networks from a model that exists.
SIZED = [name for name in catalog.names("recipe") if name not in ("lora", "distill")]


def configured(name, settings=(), spec=PHOTOS, budget=Budget(1e13, "cpu", 5000)):  # noqa: B008
    recipe, below = read_recipe(name)
    spec = spec if find("recipe", recipe).reads == "images" else suited(recipe, spec)
    return complete(recipe, merge(below, nest(dict(settings))), spec, budget, CPU)


def suited(recipe, spec):
    """With the tokenizer, or the second domain, that the recipe needs."""
    if recipe == "music":
        return kind.spec_of(MidiSettings(), "chords+rhythm", (Part(name="Piano"),))
    if translates(recipe):
        return PairSpec(**dict(spec) | {"domains": Domains(channels_b=3, paired=True)})
    if not find("recipe", recipe).needs_tokenizer:
        return spec
    tokenizer = find("model", "vqvae")(configured("vqvae", spec=spec).of_recipe.model, spec)
    return spec.model_copy(update={"tokenizer": tokenizer.described()})


MODELS = {"vqgan": "vqvae", "pix2pix": "translator", "cut": "translator"}
MODELS |= {"cyclegan": "two_way_translator", "ugatit": "two_way_translator"}
MODELS |= {"munit": "style_translator"}


def weights(config, spec):
    spec = suited(config.recipe, spec)
    with torch.device("meta"):
        # The critic is no part of the model, and is a download.
        if getattr(config.of_recipe, "critic", None):
            model = find("model", MODELS.get(config.recipe, config.recipe))
            model = model(config.of_recipe.model, spec)
        else:
            model = find("recipe", config.recipe)(config.of_recipe, spec).model
    return sum(p.numel() for p in model.parameters())


def test_values_are_read_as_people_mean_them():
    typed = "a=1e-4 b=48x64 c=[1,2] d=null e=no f=4:4 g=pkg.mod:Class h=a=b train.init=2024"
    expected = [1e-4, "48x64", [1, 2], None, "no", "4:4", "pkg.mod:Class", "a=b", "2024"]
    assert list(parse_overrides(typed.split()).values()) == expected


@given(st.text("ab.=[]{}:,'\"&*!#|>-01 \n\t", max_size=12))
def test_any_override_is_read_or_refused(word):
    try:
        assert len(parse_overrides([f"key={word}"])) == 1
    except UserError as error:
        assert "key" in str(error)  # noqa: PT017


@given(st.one_of(st.text(), st.integers(), st.floats(allow_nan=False), st.lists(st.text())))
def test_what_is_written_reads_back(tmp_path_factory, value):
    path = tmp_path_factory.mktemp("yaml") / "config.yaml"
    path.write_text(to_yaml({"section": {"key": value}}), encoding="utf-8")
    assert read_yaml(path) == {"section": {"key": value}}


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: ("# café\n" + text).encode("cp1252"),
        lambda text: text.replace("  ", "\N{NO-BREAK SPACE} ").encode(),
        lambda text: text.replace(":\n  ", ".").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encode):
    (tmp_path / "a.yaml").write_bytes(encode("recipe: gan\ntrain:\n  steps: 5\n"))
    assert read_recipe(tmp_path / "a.yaml") == ("gan", {"train": {"steps": 5}})


def test_an_older_runs_settings_are_read_as_a_resume_reads_them(tmp_path):
    path, data = tmp_path / "config.yaml", {"metre": "4/4", "pitches": [48, 71]}
    written = {"recipe": "music", "data": data}
    path.write_text(to_yaml(written))
    assert read_recipe(path)[1]["data"] == data
    path.write_text(to_yaml({"format_version": 1, "versions": {"impasto": "0.1"}} | written))
    assert read_recipe(path)[1]["data"] == data | {"parts": "none"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("recipe: gan\nloss: a\nloss: b\n", "line 3.*duplicate key"),
        ("recipe: gan\ntrain:\n\tsteps: 5\n", "line 3.*with spaces"),
        ("train: {steps: 5}\n", "does not name its recipe"),
        ("- a list\n", "no table"),
        ("recipe: !!python/object/apply:print [hello]\n", "could not determine a constructor"),
        ("a: &a [*a]\n", "recursion"),
        ("recipe: gan\nloss: !!bool perhaps\n", "Cannot read.*perhaps"),
        ("recipe: gan\ntrain.steps: 5\ntrain: {steps: 6}\n", "train.steps twice"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_recipe(tmp_path / "a.yaml")


def test_overrides_go_over_a_file_which_goes_over_its_preset(tmp_path):
    (tmp_path / "a.yaml").write_text("recipe: diffusion/ddpm-cifar10\ntrain: {minutes: 3, seed: 1}")
    config = configured(tmp_path / "a.yaml", {"train.seed": 2}).shared.train
    assert (config.batch_size, config.steps, config.minutes, config.seed) == (128, None, 3, 2)


def optimizer(settings):
    return configured("diffusion", settings).shared.optimizers["main"].model_dump()


def test_an_optimizer_of_another_type_keeps_what_means_the_same_to_it():
    muon = optimizer({})
    assert optimizer({"optimizers.main": "muon"}) == muon
    assert muon.pop("momentum")
    assert optimizer({"optimizers.main.type": "adamw"}) == muon | {"type": "adamw"}
    assert muon.pop("weight_decay")
    assert optimizer({"optimizers.main": "adam"}) == muon | {"type": "adam"}
    sgd = {"type": "torch.optim:SGD", "lr": 1e-3}
    assert optimizer({"optimizers.main": "torch.optim:SGD"}) == muon | sgd


@pytest.mark.parametrize("also", [{}, {"optimizers.main.type": "adamw"}])
def test_a_schedule_of_another_type_keeps_its_warm_up(also):
    schedule = optimizer({"optimizers.main.schedule": "cosine"} | also)["schedule"]
    assert (schedule["type"], schedule["warmup_steps"]) == ("cosine", 40)


@pytest.mark.parametrize("side", [32, 64])
@pytest.mark.parametrize("recipe", SIZED)
def test_restating_any_value_gives_the_same_run(recipe, side):
    spec = DataSpec(channels=3, height=side, width=side, classes=("a", "b"))
    spec = suited(recipe, spec)
    cls, budget = find("recipe", recipe), Budget(1e13, "cpu", 5000)

    def planned(overrides):
        tree = complete(recipe, overrides, spec, budget, CPU).tree()
        return tree, cls.first_stage(spec, budget, overrides)

    plain = planned({})
    for key, value in flatten(plain[0]):
        # A run in two stages records its autoencoder as its tokenizer, and null lengths say "none".
        if value is not None or key not in ("tokenizer", "train.steps", "train.epochs"):
            assert planned(nest({key: value})) == plain, key


@pytest.mark.parametrize("name", [*catalog.names("recipe"), "gan/photos-256"])
def test_the_printed_settings_are_the_same_run_and_each_line_can_be_switched_on(name, tmp_path):
    printed, path = impasto.recipe_settings(name), tmp_path / "mine.yaml"
    path.write_text(printed)
    (recipe, in_the_file), (same, by_name) = read_recipe(path), read_recipe(name)
    assert (recipe, layered(in_the_file)) == (same, layered(by_name))
    assert "## Examples per step, over all processes.\n#train.batch_size: " in printed
    path.write_text(re.sub(r"(?m)^#(?=\w)", "", printed.partition("there are these too")[0]))
    recipe, settings = read_recipe(path)
    assert preliminary(recipe, settings).tree()["train"] == settings["train"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"train.micro_batch_size": 5}, (5, 0)), ({"train.batch_size": 37}, (37, 0))],
)
def test_the_batch_size_that_is_left_out_fits_the_other(settings, expected):
    train = configured("diffusion", settings).shared.train
    assert (train.micro_batch_size, train.batch_size % train.micro_batch_size) == expected


@pytest.mark.parametrize("recipe", SIZED)
def test_networks_and_batches_grow_with_the_budget(recipe):
    def sized(device, minutes):
        train = TrainSettings(minutes=minutes)
        budget = budget_of(train, torch.device(device), items=50_000, processes=1)
        config = configured(recipe, budget=budget)
        return weights(config, PHOTOS), config.shared.train.batch_size

    laptop, evening, day = sized("cpu", 3), sized("cpu", 240), sized("cuda", 24 * 60)
    assert laptop[0] < 1.5e6
    assert laptop[0] < evening[0] < day[0]
    assert day[0] > (2e6 if translates(recipe) else 10e6 if recipe == "gan" else 15e6)
    assert laptop[1] < day[1]


@pytest.mark.slow(but=["size2-*"])
@pytest.mark.parametrize("recipe", [name for name in SIZED if name != "music"])
@pytest.mark.parametrize("size", [(4, 4), (28, 28), (33, 47), (16, 200), (256, 256), (1024, 1024)])
def test_the_defaults_build_for_any_size_and_budget(recipe, size):
    spec = DataSpec(channels=3, height=size[0], width=size[1], classes=("a", "b"))
    for flops, device in ((1e9, "cpu"), (1e16, "mps"), (1e21, "cuda")):
        budget = Budget(flops, device, 100)
        config = configured(recipe, spec=suited(recipe, spec), budget=budget)
        assert 1e3 < weights(config, spec) < 5e8


def test_with_steps_the_budget_ignores_cores_and_processes(monkeypatch):
    one = budget_of(TrainSettings(steps=500), CPU, items=9, processes=1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    assert budget_of(TrainSettings(steps=500), CPU, items=9, processes=8) == one


@pytest.mark.parametrize("preset", presets())
def test_a_preset_leaves_nothing_to_the_budget(preset):
    def tree(flops):
        config = configured(preset, {"train.micro_batch_size": 1}, budget=Budget(flops, "cpu", 99))
        return config.tree()

    assert tree(1e9) == tree(1e20)


def test_the_ddpm_preset_has_the_size_of_the_papers_network():
    spec = DataSpec(channels=3, height=32, width=32)
    assert round(weights(configured("diffusion/ddpm-cifar10", spec=spec), spec) / 1e6, 1) == 35.7
