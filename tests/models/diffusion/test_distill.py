"""Distillation: what a student learns, what it takes from its teacher, and what it refuses."""

import shutil
from itertools import pairwise
from unittest import mock

import pytest
import torch
from support.learning import assert_draws_the_squares
from support.pictures import write_noise
from support.runs import assert_same_bits, stopped_at
from support.tiny import TINY, tiny_teacher, train_tiny

import impasto
from impasto import UserError
from impasto.core.phases import Step
from impasto.core.seeds import Noise
from impasto.models.diffusion.distillation import DistillRecipe


@pytest.fixture(scope="module")
def runs(trained, shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    run = train_tiny("distill", shapes, folder, {"teacher": str(trained["diffusion"])})
    return trained | {"distill": run.path}


@pytest.fixture(scope="module")
def student(runs):
    return impasto.load(runs["distill"])


def greyness(images):
    """The share of values that are neither the background nor a square's."""
    brightest = images.amax(1)
    return float(((brightest > 0.2) & (brightest < 0.7)).float().mean())


@pytest.mark.slow
def test_in_one_step_it_draws_what_its_teacher_only_averages(shapes, tmp_path):
    settings = {"teacher": 300, "train.steps": 150, "model.sampling.steps": 1, "log.every": 50}
    student = impasto.load(train_tiny("distill", shapes, tmp_path / "run", settings))
    hurried = impasto.load(tiny_teacher(shapes, 300)).sample(64, steps=1)
    assert_draws_the_squares(student)
    assert greyness(student.sample(64)) < 0.7 * greyness(hurried)


def test_while_student_and_teacher_agree_nothing_pulls(student):
    config = DistillRecipe.Config(model=student.config)
    recipe = DistillRecipe(config, student.spec)
    for own in (recipe.model, recipe.teacher, recipe.follower):
        own.network.load_state_dict(student.network.state_dict())
        own.conditioner.load_state_dict(student.conditioner.state_dict())

    def pull():
        step = Step(0, Noise(0, rows=range(4), total=4))
        return recipe.phases()[0].loss({"label": torch.arange(4) % 2}, step).terms["matching"]

    assert pull() == 0
    recipe.guidance = 3
    assert pull() > 0


@pytest.mark.parametrize("steps", [None, 1, 3, 4])
def test_a_picture_takes_one_pass_for_each_step(steps, student):
    with mock.patch.object(student.network, "forward", wraps=student.network.forward) as forward:
        student.sample(3, label="red", steps=steps)
    assert [len(call.args[0]) for call in forward.call_args_list] == [3] * (steps or 2)


def test_a_run_does_without_its_teacher_once_it_has_begun(shapes, runs, tmp_path):
    teacher = shutil.copytree(runs["diffusion"], tmp_path / "teacher")
    with stopped_at(3):
        train_tiny("distill", shapes, tmp_path / "run", {"teacher": str(teacher)})
    shutil.rmtree(teacher)
    assert_same_bits(runs["distill"], impasto.resume(tmp_path / "run"))


@pytest.mark.slow(but=["diffusion+augmented-*"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("diffusion+augmented", {"model.network.dropout": 0.1}),
        ("diffusion+text", {}),
        ("diffusion", {"condition": "none", "model.process": {"type": "ddpm"}}),
        ("diffusion", {"model.process": {"type": "ddpm", "prediction": "eps"}}),
        ("diffusion", {"model.conditioner": {"dropout": 0, "guidance": 1}, "data.fit": "stretch"}),
    ],
)
def test_any_diffusion_model_can_teach(name, settings, shapes, tokenizer, tmp_path, request):
    data = request.getfixturevalue("captioned") if name.endswith("+text") else shapes
    brief = {"train.steps": 2}
    teacher = train_tiny(name, data, tmp_path / "teacher", settings | brief, tokenizer)
    run = train_tiny("distill", data, tmp_path / "run", brief | {"teacher": str(teacher.path)})
    student, teacher = impasto.load(run), impasto.load(teacher)
    assert student.spec == teacher.spec
    assert not impasto.info(run)["warnings"]
    assert student.draws_unconditionally == teacher.draws_unconditionally
    assert all(high.sigma > low.sigma for high, low in pairwise(student.levels(4)))
    assert student.sample(2).isfinite().all()


def test_a_picture_joins_at_a_level_that_the_student_has_learned(student):
    picture = student.sample(1, seed=4)
    torch.testing.assert_close(student.sample(1, image=picture, strength=0), picture)
    half = student.sample(2, image=picture)
    assert torch.equal(student.sample(2, image=picture, strength=0.5), half)
    assert not torch.equal(student.sample(2, image=picture, strength=0.15), half)
    with pytest.raises(UserError, match=r"strength of 0\.9.* 0\.15, 0\.3 or 0\.5"):
        student.sample(2, image=picture, strength=0.9)
    torch.testing.assert_close(student.walk(4, image=picture, seed=1)[:1], picture)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 20}, "1 to 4 steps, not in 20"),
        ({"guidance": 3}, "built in"),
        ({"sampler": "multistep"}, "Leave the sampler out"),
    ],
)
def test_what_a_student_has_not_learned_is_refused(student, options, message):
    with pytest.raises(UserError, match=message):
        student.sample(1, **options)
    assert "guidance" not in student.family.guide.form("sample", student)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher": None}, "add teacher=runs/teacher"),
        ({"teacher": "gan"}, "is a Gan model. Name a run or a model of diffusion"),
        ({"teacher": "distill"}, "is a Student model"),
        ({"train.init": "gan"}, "starts from its teacher"),
        ({"condition": "none"}, "the classes of its teacher"),
        ({"data.size": 4}, "the size"),
        ({"model.process.shift": 3}, "network and process"),
        ({"model.sampling.steps": 5}, "model.sampling.steps"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused(settings, message, shapes, runs, tmp_path):
    settings = {"teacher": "diffusion"} | settings
    paths = {key: str(runs[name]) for key, name in settings.items() if name in TINY}
    with pytest.raises(UserError, match=message):
        train_tiny("distill", shapes, tmp_path / "run", settings | paths)
    assert not (tmp_path / "run").exists()


def test_other_classes_than_the_teachers_are_refused(runs, tmp_path):
    for name in ("cat/1.png", "dog/1.png"):
        write_noise(tmp_path / "data" / name)
    with pytest.raises(UserError, match="the teacher's own data"):
        train_tiny(
            "distill", tmp_path / "data", tmp_path / "run", {"teacher": str(runs["diffusion"])}
        )
