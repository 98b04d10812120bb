"""Loader workers never leave the trainer waiting, and a stop signal ends any wait for data."""

import os
import signal
import sys
import threading
import time
from unittest import mock

import pytest
import torch
from support.runs import assert_same_bits
from support.toys import Regression, fit, line_data
from torch.utils.data import TensorDataset, get_worker_info

import impasto
from impasto.core.batches import Batches

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers must inherit stand-ins")
NO_ROOM = "unable to allocate shared memory(shm) for file </torch_1_2_0>: No space left on device"


class Lines(Batches):
    """Like the built-in kinds of data, it makes batches outside of shared memory."""

    def __len__(self):
        return 12

    def batch(self, indices, seeds=None):
        return tuple(tensor[indices] for tensor in line_data().tensors)


@pytest.mark.parametrize("room_for_workers", [0, 1])
def test_a_run_goes_on_with_the_workers_that_shared_memory_holds(
    tmp_path, capsys, room_for_workers
):
    share = torch.UntypedStorage._share_fd_cpu_

    def cramped(storage):
        if get_worker_info().num_workers > room_for_workers:
            raise RuntimeError(NO_ROOM)
        return share(storage)

    with mock.patch.object(torch.UntypedStorage, "_share_fd_cpu_", cramped):
        fit(Regression(), tmp_path / "cramped", {"train.workers": 2}, data=Lines())
    assert capsys.readouterr().err.count("--shm-size") == 1
    fit(Regression(), tmp_path / "plain")
    assert_same_bits(tmp_path / "cramped", tmp_path / "plain")


def test_a_batch_that_cannot_be_pickled_is_refused(tmp_path):
    class Locked(Lines):
        def batch(self, indices, seeds=None):
            return *super().batch(indices), threading.Lock()

    with pytest.raises(impasto.UserError, match=r"cannot hand over.*train\.workers=0"):
        fit(Regression(), tmp_path, {"train.workers": 1}, data=Locked())


@pytest.mark.parametrize("workers", [0, 1])
def test_one_ctrl_c_ends_a_wait_for_data_and_saves(tmp_path, monkeypatch, workers):
    monkeypatch.setattr("torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL", 0.2)
    trainer = os.getpid()

    class Stuck(TensorDataset):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            if self.reads > 8:
                os.kill(trainer, signal.SIGINT)
                time.sleep(200)
            return super().__getitem__(index)

    with pytest.raises(impasto.Interrupted) as stop:
        fit(
            Regression(),
            tmp_path / "run",
            {"train.workers": workers},
            data=Stuck(*line_data().tensors),
        )
    assert stop.value.step == impasto.Run(tmp_path / "run").step <= 2
    for name in ("run", "plain"):
        fit(Regression(), tmp_path / name)
    assert_same_bits(tmp_path / "run", tmp_path / "plain")
