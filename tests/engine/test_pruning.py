"""Deleting old checkpoints while another program has one open."""

from pathlib import Path

from support.toys import Regression, fit

from impasto.engine.checkpoints import Checkpoints


def test_an_open_checkpoint_stays_until_it_is_free(tmp_path, monkeypatch, capsys):
    unlink, held = Path.unlink, Checkpoints(tmp_path).path(1)

    def as_on_windows(path, **options):
        if path == held:
            raise PermissionError(13, "The file is being used by another process", str(path))
        unlink(path, **options)

    settings = {"checkpoint.every": 1, "checkpoint.keep": 2}
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", as_on_windows)
        fit(Regression(), tmp_path, settings)
    assert Checkpoints(tmp_path).steps() == [1, 5, 6]
    assert capsys.readouterr().err.count(f"cannot delete {held}") == 1
    fit(Regression(), tmp_path, settings)
    assert Checkpoints(tmp_path).steps() == [5, 6]
