"""Seeded fault injection: real processes, really killed or starved, over every recipe.

    python tests/faults.py --kills 200 --seed 0

Each run is a fork of this process, so that none waits for imports. A run is killed and started
again until it has had its share of kills, and must then end with the bits, log and files of an
unbroken one. The seed decides each moment as a time, so the very instruction varies.
"""

import argparse
import ctypes
import mmap
import multiprocessing
import os
import pty
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from support.networks import write_encoder
from support.pictures import write_captioned_shapes, write_shapes
from support.runs import after_each_step, assert_nearly_the_same, assert_same_bits, rows_of
from support.songs import songs_beside, write_songs
from support.tiny import TINY, train_tiny

import impasto
from impasto import cli
from impasto.engine.checkpointer import Checkpointer
from impasto.engine.learner import Learner

BUSY = {"train.steps": 12, "checkpoint": {"every": 3, "keep": 2}, "validation.every": 4}
KILLED = -signal.SIGALRM


class Outcome(NamedTuple):
    status: int
    text: str


def in_a_fork(function):
    """How the command would end, and all that it says."""
    with tempfile.TemporaryFile("w+") as output:
        if not (child := os.fork()):
            status = 99
            try:
                sys.stderr = output
                signal.signal(signal.SIGALRM, signal.SIG_DFL)  # ends it at once, as SIGKILL does
                function()
                status = 0
            except impasto.ImpastoError as error:
                print(f"Error: {error}", file=output)
                status = error.exit_status
            except SystemExit as end:
                status = end.code
            except BaseException:
                traceback.print_exc(file=output)
            finally:
                with suppress(OSError):
                    output.flush()
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        return Outcome(status, output.read())


class Subject:
    """A recipe, with the unbroken run that the others must equal."""

    def __init__(self, name, data, tokenizer, folder):
        self.name, self.data, self.tokenizer, self.folder = name, data, tokenizer, folder
        self.straight, saves = folder / "straight", []
        self.train(folder / "warm", {"train.steps": 1})
        with around_saves(lambda: saves.append(time.perf_counter())):
            began = time.perf_counter()
            self.train(self.straight)
        self.seconds = time.perf_counter() - began
        self.seconds_to_save = min(b - a for a, b in zip(saves[::2], saves[1::2], strict=True))

    def train(self, out, settings=()):
        return train_tiny(self.name, self.data, out, BUSY | dict(settings), self.tokenizer)

    def finish(self, out):
        """The same command again. Gives what it says."""
        outcome = in_a_fork(lambda: self.train(out))
        assert outcome.status == 0, outcome.text
        self.compare(out)
        return outcome.text

    def compare(self, out):
        assert_same_bits(out, self.straight)
        assert rows_of(out) == rows_of(self.straight)
        ours, theirs = (
            {path.relative_to(run) for path in run.rglob("*") if path.suffix != ".damaged"}
            for run in (out, self.straight)
        )
        assert ours == theirs, ours ^ theirs
        for path in ours:
            if path.parts[0] in ("previews", "best") and path.suffix:
                assert (out / path).read_bytes() == (self.straight / path).read_bytes(), path


@contextmanager
def around_saves(function):
    save = Checkpointer.save

    def watched(*arguments):
        function()
        save(*arguments)
        function()

    with mock.patch.object(Checkpointer, "save", watched):
        yield


def kill_at_random(subject, kills, chance):
    """Half of the kills are aimed into a save. Counts where they fell."""
    where, is_saving = Counter(), mmap.mmap(-1, 1)

    def doomed(out, save, delay):
        crossings = iter(range(1000))

        def at_either_end_of_a_save():
            is_saving[0] ^= 1
            if next(crossings) == 2 * save:
                signal.setitimer(signal.ITIMER_REAL, delay)

        with around_saves(at_either_end_of_a_save):
            if save < 0:
                signal.setitimer(signal.ITIMER_REAL, delay)
            subject.train(out)

    while where.total() < kills:
        out = Path(tempfile.mkdtemp(dir=subject.folder)) / "run"
        with mock.patch.dict(os.environ, IMPASTO_CACHE=str(out.with_name("cache"))):
            for _ in range(min(4, kills - where.total())):
                save, is_saving[0] = chance.choice([-1, -1, -1, 0, 1, 2]), 0
                span = subject.seconds if save < 0 else subject.seconds_to_save
                delay = chance.uniform(1e-5, span)
                outcome = in_a_fork(lambda: doomed(out, save, delay))  # noqa: B023
                assert outcome.status in (0, KILLED), outcome.text
                if outcome.status == 0:
                    break
                has_begun = any(out.glob("checkpoints/step-*"))
                where["saving" if is_saving[0] else "training" if has_begun else "starting"] += 1
            subject.finish(out)
    return where


def at_step(subject, out, step, action, settings=()):
    """Train, and do `action` in the training process after `step`."""

    def train():
        with after_each_step(lambda learner: learner.step == step and action()):
            subject.train(out, settings)

    return in_a_fork(train)


def stop(subject, out, step):
    assert at_step(subject, out, step, lambda: signal.raise_signal(signal.SIGALRM)).status == KILLED


def refused(outcome, *words):
    assert outcome.status in (1, 2), outcome.text
    assert all(word in outcome.text.partition("Error: ")[2] for word in words), outcome.text


def full_disk(subject, out, step):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))  # room for the message alone

    refused(at_step(subject, out, step, fill), "Cannot write", "intact")
    assert impasto.Run(out).step == (step - 1) // 3 * 3
    subject.finish(out)


def read_only_folder(subject, out, step):
    def set_mode(mode):
        for path in (out, *out.rglob("*")):
            path.chmod(mode if path.is_dir() else mode & 0o666)

    def lock_out():
        set_mode(0o555)
        obey_permissions()

    try:
        refused(at_step(subject, out, step, lock_out), "Cannot write", "Permission denied")
        refused(in_a_fork(lambda: (lock_out(), subject.train(out))), "Cannot write", str(out))
    finally:
        set_mode(0o755)
    subject.finish(out)


def obey_permissions():
    """Root gives up its capabilities, on Linux."""
    if os.geteuid() == 0:
        header, nothing = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, nothing) == 0


def damaged_checkpoint(subject, out, step):
    stop(subject, out, max(4, step))
    newest = max(out.glob("checkpoints/step-*"))
    content = bytearray(newest.read_bytes())
    content[random.Random(step).randrange(len(content) // 2, len(content))] ^= 1
    newest.write_bytes(content if step % 2 else content[: len(content) // step])
    assert f"{newest.name} is damaged" in subject.finish(out)


def vanished_data(subject, out, step):
    """The run goes on from its cache."""
    home, away = subject.data.parent, subject.data.parent.with_name("away")
    try:
        outcome = at_step(subject, out, step, lambda: home.rename(away))
    finally:
        away.rename(home)
    assert outcome.status == 0, outcome.text
    subject.compare(out)


def deaths_noticed_at_once():
    """PyTorch looks after five seconds."""
    get = torch.utils.data.dataloader._MultiProcessingDataLoaderIter._try_get_data
    return mock.patch.object(get, "__defaults__", (0.1,))


def dead_loader_worker(subject, out, step):
    def kill_one():
        multiprocessing.active_children()[0].kill()

    with deaths_noticed_at_once():
        outcome = at_step(subject, out, min(step, 5), kill_one, {"train.workers": 2})
    assert outcome.status == 0, outcome.text
    assert "a loader worker has died" in outcome.text
    subject.compare(out)


def second_command(subject, out, step):
    def again():
        refused(in_a_fork(lambda: impasto.resume(out)), "Another command is training")

    assert (outcome := at_step(subject, out, step, again)).status == 0, outcome.text
    subject.compare(out)


def folder_moved_while_stopped(subject, out, step):
    stop(subject, out.with_name("before"), step)
    subject.finish(out.with_name("before").rename(out))


def folder_moved_while_training(subject, out, step):
    before = out.with_name("before")
    refused(at_step(subject, before, step, lambda: before.rename(out)), "moved or deleted")
    assert not before.exists()
    subject.finish(out)


def out_of_memory(subject, out, step):
    """The allocator really fails, in the last phase of a step, above four examples at a time."""
    accumulate = Learner._accumulate

    def greedy(learner, phase, *arguments):
        logged = accumulate(learner, phase, *arguments)
        if learner.step >= step and learner.micro_batch_size > 4 and phase.name == last(learner):
            torch.empty(2**60, dtype=torch.uint8)
        return logged

    def last(learner):
        return [phase.name for phase in learner.phases if phase.due(learner.step)][-1]

    with mock.patch.object(Learner, "_accumulate", greedy):
        outcome = in_a_fork(lambda: subject.train(out))
    assert outcome.status == 0, outcome.text
    assert "micro-batches of 4. The batch stays 8" in outcome.text
    assert [row["epoch"] for row in rows_of(out)] == [r["epoch"] for r in rows_of(subject.straight)]
    # In that step, these learn from pictures that are one update newer.
    if not {"discriminator/loss", "follower/loss"} & rows_of(out)[-1].keys():
        assert_nearly_the_same(out, subject.straight)


def closed_pipe():
    reader, writer = os.pipe()
    return writer, lambda: os.close(reader)


def stalled_pipe():
    """A pager that nobody scrolls."""
    _, writer = os.pipe()

    def fill():
        os.set_blocking(writer, False)
        with suppress(BlockingIOError):
            while True:
                os.write(writer, b"." * 4096)
        os.set_blocking(writer, True)

    return writer, fill


def closed_terminal():
    window, terminal = pty.openpty()
    return terminal, lambda: os.close(window)


def full_device():
    return os.open("/dev/full", os.O_WRONLY), lambda: None


def lose_output(subject, out, step, sink, number=None, *, nohup=False):
    """The command's status, if its output breaks after `step`, and the signal `number` follows."""
    stop(subject, out, 1)

    def command():
        descriptor, break_it = sink()
        for standard in (1, 2):
            os.dup2(descriptor, standard)
        sys.stdout, sys.stderr = (os.fdopen(n, "w", 1, closefd=False) for n in (1, 2))
        signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else signal.SIG_DFL)

        def act(learner):
            if learner.step == step:
                break_it()
                if number:
                    signal.raise_signal(number)
            print("A recipe of the user's may print too.", file=sys.stderr)
            if sink is not stalled_pipe:
                print("On either stream.")

        with after_each_step(act):
            if sink is stalled_pipe:  # the last message would wait for the reader, after the save
                with suppress(impasto.Interrupted):
                    impasto.resume(out)
            else:
                cli.main(["resume", str(out)])

    return in_a_fork(command).status


def saves_without_output(subject, out, step, sink, number, status):
    assert lose_output(subject, out, step, sink, number) == status
    assert impasto.Run(out).step == step
    assert in_a_fork(lambda: subject.train(out)).status == 0
    assert_same_bits(out, subject.straight)
    assert rows_of(out) == rows_of(subject.straight)


def ctrl_c_under_tee(subject, out, step):
    saves_without_output(subject, out, step, closed_pipe, signal.SIGINT, 130)


def ctrl_c_under_a_pager(subject, out, step):
    saves_without_output(subject, out, step, stalled_pipe, signal.SIGINT, 0)


def terminal_hangs_up(subject, out, step):
    saves_without_output(subject, out, step, closed_terminal, signal.SIGHUP, 129)


def sigterm_with_a_full_log(subject, out, step):
    saves_without_output(subject, out, step, full_device, signal.SIGTERM, 143)


def piped_into_head(subject, out, step):
    assert lose_output(subject, out, step, closed_pipe) == 0
    subject.compare(out)


def terminal_hangs_up_under_nohup(subject, out, step):
    assert lose_output(subject, out, step, closed_terminal, signal.SIGHUP, nohup=True) == 0
    subject.compare(out)


FAULTS = [
    *(full_disk, read_only_folder, damaged_checkpoint, vanished_data, dead_loader_worker),
    *(second_command, folder_moved_while_stopped, folder_moved_while_training, out_of_memory),
    *(ctrl_c_under_tee, ctrl_c_under_a_pager, terminal_hangs_up, sigterm_with_a_full_log),
    *(piped_into_head, terminal_hangs_up_under_nohup),
]


def inject(fault, subject, chance):
    fault(subject, Path(tempfile.mkdtemp(dir=subject.folder)) / "run", chance.randrange(2, 11))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("recipes", nargs="*", default=list(TINY))
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    where, names = Counter(), options.recipes
    folder = Path(tempfile.mkdtemp(prefix="faults-"))
    print(f"If a check fails, its runs stay in {folder}")
    os.environ["IMPASTO_CACHE"] = str(folder / "cache")
    os.environ["TINY_BACKBONE"] = str(folder / "backbone")
    os.environ["TINY_ENCODER"] = str(write_encoder(folder / "encoder"))
    shapes = write_shapes(folder / "data" / "shapes")
    write_songs(songs_beside(shapes))
    captioned = write_captioned_shapes(folder / "data" / "captioned")
    with mock.patch("sys.stderr"):
        tokenizer = train_tiny("vqvae", shapes, folder / "tokenizer", {"train.steps": 50}).path
    for index, name in enumerate(names):
        chance = random.Random(f"{options.seed} {Path(name).name}")
        with mock.patch("sys.stderr"):
            data = captioned if name.endswith("+text") else shapes
            subject = Subject(name, data, tokenizer, folder / str(index))
        where += kill_at_random(subject, len(range(index, options.kills, len(names))), chance)
        for fault in FAULTS:
            inject(fault, subject, chance)
        print(f"{Path(name).name}: passed", flush=True)
    shutil.rmtree(folder)
    print(f"{where.total()} kills ({dict(where)}), and {len(FAULTS) * len(names)} other faults.")


if __name__ == "__main__":
    main()
