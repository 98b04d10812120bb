"""What a model must do once it has learned one of the tiny datasets."""

import impasto
from support.pictures import COLOURS


def pictures_from(model, images):
    """What a model makes: samples; or reconstructions or translations of `images`."""
    if hasattr(model, "translate"):
        return model.translate(images)
    return model.sample(len(images)) if hasattr(model, "sample") else model.reconstruct(images)


def colours_of(images):
    """The strongest channel of each image."""
    return images.mean((2, 3)).argmax(1)


def assert_draws_the_squares(model):
    """The model has learned `write_shapes`."""
    for label, channel in (("red", 0), ("blue", 2)):
        images = model.sample(32, label=label)
        assert (colours_of(images) == channel).float().mean() > 0.75  # chance is a half
        assert 0.1 < (images[:, channel] > 0.5).float().mean() < 0.4  # a square covers a quarter
        assert images[:, channel].std(0).mean() > 0.15  # and is not always in one place


def assert_follows_the_colour_word(model):
    """The model has learned `write_captioned_shapes`, in a wording that it has not seen too."""
    for wording in ("a {} square", "nice picture of a {} bar"):
        for channel, colour in enumerate(COLOURS):
            images = model.sample(20, prompt=wording.format(colour), seed=3)
            assert (colours_of(images) == channel).float().mean() > 0.65  # chance is a third
    assert model.sample(20, prompt="a red square").std(0).mean() > 0.005  # the noise counts


def assert_only_overfits(run):
    """So few examples may well be learned by heart, but nothing else is wrong."""
    for warning in impasto.info(run)["warnings"]:
        assert "overfitting" in warning or "by heart" in warning, warning
