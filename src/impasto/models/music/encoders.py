"""The encoders of chords and of texture (Wang et al. 2020), and a decoder to train them with."""

import torch
from torch import Tensor, nn


class SequenceEncoder(nn.Module):
    """A bidirectional GRU whose last states give a code: (B, T, D) -> (B, D')."""

    def __init__(self, inputs: int, width: int, code_width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(inputs, width, batch_first=True, bidirectional=True)
        self.out = nn.Linear(2 * width, code_width)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.gru(x)[1].transpose(0, 1).flatten(1))


class TextureEncoder(nn.Module):
    """Encodes note lengths at their onsets (B, T, P) as a code (B, D), blurring the harmony."""

    def __init__(
        self, beat: int, pitches: int, width: int, code_width: int, polydis: tuple[int, int] | None
    ) -> None:
        super().__init__()
        self.is_polydis = polydis is not None
        pool = nn.MaxPool2d((1, min(4, pitches - 11)))
        self.blur = nn.Sequential(nn.Conv2d(1, 10, (beat, 12), (beat, 1)), nn.ReLU(), pool)
        inputs = 10 * max(1, (pitches - 11) // 4)
        wide, narrow = polydis or (width, max(1, width // 4))
        self.mix = nn.Sequential(nn.Linear(inputs, wide), nn.Linear(wide, narrow))
        self.sequence = SequenceEncoder(narrow, width, code_width)

    def forward(self, lengths: Tensor) -> Tensor:
        maps = self.blur(lengths[:, None])
        # Polydis cuts the maps into as many pieces as there are beats, without turning them first.
        beats = maps if self.is_polydis else maps.transpose(1, 2)
        return self.sequence(self.mix(beats.reshape(maps.shape[0], maps.shape[2], -1)))


class SequenceDecoder(nn.Module):
    """A GRU from a code (B, D) to logits (B, T, D'), with no teacher forcing to lean on."""

    def __init__(self, code_width: int, width: int, steps: int, outputs: int) -> None:
        super().__init__()
        self.places = nn.Parameter(torch.randn(steps, width))
        self.code = nn.Linear(code_width, width)
        self.gru = nn.GRU(width, width, batch_first=True)
        self.out = nn.Linear(width, outputs)

    def forward(self, code: Tensor) -> Tensor:
        return self.out(self.gru(self.code(code)[:, None] * self.places)[0])
