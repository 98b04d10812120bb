import pytest
from exact_band import stand_in, write_band
from support.tiny import train_tiny

import impasto


@pytest.fixture(scope="session")
def untrained_band(tmp_path_factory):
    folder = tmp_path_factory.mktemp("band")
    write_band(folder / "data", [40, 40, 55, 55, 75, 75, 95, 95] * 2)
    settings = {"train.steps": 1, "data.pitches": [36, 71], "model.sampling.steps": 6}
    settings["model.composer"] = None  # the stand-ins play the tune too
    return train_tiny("music", folder / "data", folder / "run", settings).path


@pytest.fixture(scope="session")
def _loaded_band(untrained_band):
    return impasto.load(untrained_band)


@pytest.fixture
def exact_band(_loaded_band, monkeypatch):
    """The model of `untrained_band`, whose networks are replaced by exact stand-ins."""
    stand_in(monkeypatch)
    return _loaded_band
