"""A folder of results inside the data is no part of it, unless it is named itself."""

import shutil

import pytest
import torch
from support.pictures import write_noise

from impasto.data.layout.images import list_images
from impasto.data.sources import open_source
from impasto.io.writing.pictures import save_result


@pytest.mark.parametrize("zipped", [False, True])
def test_results_are_skipped_by_name(tmp_path, zipped):
    def listing(folder):
        archive = zipped and shutil.make_archive(tmp_path / "z", "zip", folder.parent, folder.name)
        return list_images([open_source(archive or folder)])

    write_noise(tmp_path / "data" / "a.png")
    results = tmp_path / "data" / "translated"
    save_result(torch.rand(3, 8, 8), results / "b.png", deep=zipped)
    whole = listing(tmp_path / "data")
    assert [file.key for file in whole.files] == ["a.png"]
    ((path, reason),) = whole.skipped
    assert path.endswith("translated")
    assert "impasto wrote" in reason
    assert [file.key for file in listing(results).files] == ["b.png"]
