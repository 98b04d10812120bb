"""Translating videos, steadying them, and the strength of a translation."""

from fractions import Fraction
from itertools import count

import numpy as np
import pytest
import torch
from support.tiny import train_tiny
from torch.testing import assert_close

import impasto
from impasto import UserError
from impasto.models.translation.steadying import steadied
from impasto.nn.resampling import enlarged

av = pytest.importorskip("av")
pytest.importorskip("cv2")
NTSC = Fraction(30_000, 1001)


@pytest.fixture(scope="module")
def model(shapes, tmp_path_factory):
    settings = {"train.steps": 10, "optimizers.generator.lr": 4e-3}
    return impasto.load(train_tiny("cyclegan", shapes, tmp_path_factory.mktemp("run"), settings))


def scene(seed=0):
    """Blotches of one tint, as a video file keeps colour at half the resolution."""
    coarse = torch.rand(1, 1, 8, 24, generator=torch.Generator().manual_seed(seed))
    tint = torch.tensor([0.35, 0.25, 0.15])[:, None, None]
    return (255 * enlarged(tint + coarse / 2, 6)).round().byte()


def pan(frames, seed=0):
    return [scene(seed)[..., start : start + 64] for start in range(frames)]


def striped(frame):
    """A translator whose stripes stay on the screen, whatever moves behind them."""
    return frame + 0.1 * torch.arange(frame.shape[3]).sin()


def flicker(results):
    both = torch.cat(list(results))[..., 8:-8]
    return 255 * float((both[:-1, ..., 1:] - both[1:, ..., :-1]).abs().mean())


def write(path, frames, *, video="libx264", sound="aac", times=None, turn=0):
    with av.open(str(path), "w") as file:
        stream = file.add_stream(video, NTSC, pix_fmt="yuv420p" if video == "mpeg4" else "yuv444p")
        stream.height, stream.width = frames[0].shape[2:]
        if turn:
            stream.set_display_rotation(turn)
        track = sound and file.add_stream(sound, 22_050, layout="mono")
        for time, pixels in zip(times or count(), frames, strict=False):
            frame = av.VideoFrame.from_ndarray(pixels[0].permute(1, 2, 0).numpy().copy())
            frame.pts = time
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if track:
            tone = np.sin(2 * np.pi * 440 * np.arange(22_050, dtype=np.float32) / 22_050)[None] / 2
            second = av.AudioFrame.from_ndarray(tone, "flt", "mono")
            second.sample_rate, second.pts = 22_050, 0
            file.mux([*track.encode(second), *track.encode()])
    return path


def read(path):
    with av.open(str(path)) as file:
        frames = list(file.decode(video=0))
    pixels = torch.from_numpy(np.stack([frame.to_ndarray(format="rgb24") for frame in frames]))
    return pixels.permute(0, 3, 1, 2).float(), [frame.time for frame in frames]


def test_paint_follows_a_pan_and_keeps_its_contrast():
    frames = pan(25)
    results = list(steadied(iter(frames), striped, keeps_detail=True))
    assert flicker(striped(frame / 255) for frame in frames) > 10
    assert flicker(results) < 1
    contrasts = [
        (result - frame / 255).std() for result, frame in zip(results, frames, strict=True)
    ]
    assert min(contrasts) > 0.6 * contrasts[0]


def test_nothing_shows_across_a_cut():
    frames = [*pan(4), *pan(3, seed=1), *pan(4, seed=2)]
    results = torch.cat(list(steadied(iter(frames), lambda x: 1 - x, keeps_detail=False)))
    assert (results - (1 - torch.cat(frames) / 255)).abs().mean((1, 2, 3)).max() < 0.04


def test_only_a_second_is_read_ahead():
    frames = iter(pan(60))
    results = steadied(frames, striped, keeps_detail=True)
    next(results), next(results)
    assert len(list(frames)) == 35


@pytest.mark.parametrize(
    ("name", "video", "sound"),
    [
        ("a.mp4", "libx264", "aac"),
        ("b: c.MOV", "libx264", "pcm_s16le"),
        ("d.avi", "mpeg4", "mp2"),
        ("e.avi", "libx264", "mp3"),
    ],
)
def test_a_video_keeps_its_pictures_rate_and_sound(model, tmp_path, name, video, sound):
    source = write(tmp_path / name, pan(5), video=video, sound=sound)
    (path,) = impasto.translate(model, source, out=tmp_path / "out", strength=0)
    assert path.name == f"{source.stem}.mp4"
    (pixels, times), (original, _) = read(path), read(source)
    assert (pixels - original).abs().mean() < 4
    assert np.diff(times) == pytest.approx([1 / NTSC] * 4, abs=1e-4)
    with av.open(str(path)) as file:
        rate = file.streams.audio[0].rate
        tone = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    assert len(tone) / rate == pytest.approx(1, abs=0.12)
    assert np.abs(np.fft.rfft(tone, rate)).argmax() == 440


def test_a_phones_video_comes_out_upright_with_its_uneven_times(model, tmp_path):
    frames = [frame[..., :47, :] for frame in pan(4)]
    source = write(tmp_path / "a.mp4", frames, sound=None, times=[0, 1, 4, 5], turn=-90)
    (path,) = impasto.translate(model, source, out=tmp_path / "out", strength=0)
    pixels, times = read(path)
    assert times == pytest.approx(read(source)[1])
    expected = torch.cat(frames).rot90(-1, (2, 3))
    assert (pixels[..., :47] - expected).abs().mean() < 5


def test_what_is_no_video_is_refused_and_no_input_is_replaced(model, tmp_path):
    source = write(tmp_path / "a.mp4", pan(2))
    (tmp_path / "cut.mp4").write_bytes(source.read_bytes()[:300])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    for name in ("cut.mp4", "list.mp4"):
        with pytest.raises(UserError, match="Cannot read the video"):
            impasto.translate(model, tmp_path / name, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(UserError, match="one MP4 file"):
        impasto.translate(model, source, out=tmp_path / "out", format="tiff")
    with pytest.raises(UserError, match="would replace"):
        impasto.translate(model, source, out=tmp_path, overwrite=True)


def test_a_damaged_frame_costs_only_itself(model, tmp_path, capsys):
    source = write(tmp_path / "a.mp4", pan(12))
    with av.open(str(source)) as file:
        start = [packet.pos for packet in file.demux(video=0) if packet.size][-1]
    with source.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 8)
    (path,) = impasto.translate(model, source, out=tmp_path / "out")
    assert len(read(path)[0]) == 11
    assert "is damaged in 1" in capsys.readouterr().err


def test_a_model_of_grey_pictures_takes_a_video_and_a_folder_names_it(shapes, tmp_path, capsys):
    run = train_tiny("cut", shapes, tmp_path / "run", {"data.channels": 1, "train.steps": 1})
    (folder := tmp_path / "in").mkdir()
    (path,) = impasto.translate(run.path, write(folder / "a.mp4", pan(3)), out=tmp_path / "out")
    assert read(path)[0].shape == (3, 3, 48, 64)
    with pytest.raises(UserError):
        impasto.translate(run.path, folder, out=tmp_path / "more")
    assert "skipping a.mp4: name a video on its own" in capsys.readouterr().err


def test_strength_scales_the_change(model):
    image = scene()[..., :48] / 255
    none, half, whole = (model.translate(image, strength=s) - image for s in (0, 0.5, 1))
    assert whole.abs().mean() > 0.01
    assert_close(none, torch.zeros_like(none))
    is_unclipped = (image + whole - 0.5).abs() < 0.5
    assert_close(half[is_unclipped], whole[is_unclipped] / 2)
    with pytest.raises(UserError, match="from 0"):
        model.translate(image, strength=float("nan"))
