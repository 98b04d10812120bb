"""When a model counts as copying its training data, for a run's warnings and for `eval`."""

MOST_COPIES = 0.1


def copying(share: float) -> str:
    return (
        f"memorising: {share:.0%} of the samples are copies of training images. Add data, use an "
        "earlier model, or train for less time."
    )
