"""The base's autoencoder as a codec, and its text encoders as the reader of prompts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d
from torch.nn.utils.rnn import pad_sequence

from impasto.core.errors import UserError
from impasto.core.specs import DataSpec, TextSpec
from impasto.core.text import NO_DEFAULT_PROMPT, Prompt, Prompts, Text
from impasto.inference.codec import Codec
from impasto.models.lora.base import Base

_REMEMBERED = 64


class VaeCodec(Codec):
    """The base's autoencoder, on one picture at a time. XL's would overflow in float16."""

    def __init__(self, spec: DataSpec, base: Base) -> None:
        super().__init__(spec)
        self.base = base
        self.shape = base.latent_channels, spec.height // base.stride, spec.width // base.stride

    def moments(self, images: Tensor) -> Tensor:
        """The mean and the standard deviation of the scaled latents: (B, 2, D, h, w)."""
        with self.base.visiting("vae", images.device) as vae:
            normals = (vae.encode(image).latent_dist for image in images.split(1))
            both = torch.cat([torch.stack([normal.mean, normal.std], 1) for normal in normals])
            return both * vae.config.scaling_factor

    def encode(self, batch: Mapping[str, Any]) -> Tensor:
        return self.moments(batch["image"])[:, 0]

    def decode(self, latents: Tensor) -> Tensor:
        with self.base.visiting("vae", latents.device) as vae:
            parts = (latents / vae.config.scaling_factor).split(1)
            return torch.cat([vae.decode(part).sample for part in parts])

    def encode_mask(self, mask: Tensor) -> Tensor:
        return max_pool2d(mask, self.base.stride)


class BasePrompts(Prompts):
    """Encodes prompts as the base's pipeline does, and remembers the latest."""

    place: Tensor

    def __init__(self, spec: TextSpec, base: Base) -> None:
        super().__init__(spec)
        self.base = base
        self._known: dict[str, tuple[Tensor, Tensor]] = {}
        self.register_buffer("place", torch.empty(0), persistent=False)

    def use(self, name: str) -> None:
        raise UserError("An adapter reads text with its base's encoders. Name that base: --base.")

    def forward(self, prompt: Prompt) -> Text:
        if isinstance(prompt, Tensor | np.ndarray):
            raise UserError("This model attends to words, so it needs a prompt, not its vector.")
        texts = self.texts(prompt)
        if not texts:
            raise UserError(NO_DEFAULT_PROMPT)
        return self._stacked(texts)

    def nothing(self) -> Text:
        """What guidance steers away from."""
        text = self._stacked([""])
        if self.base.has_zeros_for_no_text:
            return {"sentence": 0 * text["sentence"], "words": 0 * text["words"]}
        return text

    def _stacked(self, texts: Sequence[str]) -> Text:
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        vectors = dict(self._known)
        if new:
            vectors.update(zip(new, self.encoded(new), strict=True))
        self._known = dict(list(vectors.items())[-_REMEMBERED:])
        return as_text([vectors[text] for text in texts])

    def encoded(self, texts: Sequence[str]) -> Iterator[tuple[Tensor, Tensor]]:
        """Each text's pooled vector (D,) and word vectors (T, D'), on the CPU.

        A text that is too long for the encoders is read in pieces, as A1111 and ComfyUI do. Their
        word vectors are joined, and the first piece gives the pooled vector.
        """
        base = self.base
        device = self.place.device
        tokenizers = [base.tokenizer(part) for part in base.text_encoders]
        with ExitStack() as stack:
            encoders = [stack.enter_context(base.visiting(p, device)) for p in base.text_encoders]
            length = min(tokenizers[0].model_max_length, encoders[0].config.max_position_embeddings)
            for text in texts:
                pieces = _in_pieces(text, tokenizers, length)
                outputs = [
                    encoder(tokens.to(device), output_hidden_states=True)
                    for encoder, tokens in zip(encoders, pieces, strict=True)
                ]
                if base.is_xl:  # it takes the last layer but one, of both encoders
                    pooled = outputs[1].text_embeds
                    words = torch.cat([output.hidden_states[-2] for output in outputs], 2)
                else:
                    pooled = outputs[0].pooler_output
                    words = outputs[0].last_hidden_state
                yield pooled[0].cpu(), words.flatten(0, 1).cpu()


def as_text(vectors: Sequence[tuple[Tensor, Tensor]]) -> Text:
    """A batch of pooled and word vectors. It has a mask only if its texts differ in length."""
    sentences, words = map(list, zip(*vectors, strict=True))
    text: Text = {"sentence": torch.stack(sentences), "words": pad_sequence(words, True)}
    lengths = torch.tensor([len(row) for row in words])
    if lengths.min() < lengths.max():
        text["mask"] = torch.arange(int(lengths.max())) < lengths[:, None]
    return text


def _in_pieces(text: str, tokenizers: Sequence[Any], length: int) -> list[Tensor]:
    """For each tokenizer, the text as (pieces, length): each with a start, an end and padding."""
    room = length - 2
    all_ids = [
        split(text, add_special_tokens=False, verbose=False).input_ids for split in tokenizers
    ]
    count = max(1, math.ceil(max(map(len, all_ids)) / room))
    results = []
    for tokenizer, ids in zip(tokenizers, all_ids, strict=True):
        pieces = torch.full((count, length), tokenizer.pad_token_id)
        for number, piece in enumerate(pieces):
            words = ids[number * room : (number + 1) * room]
            tokens = [tokenizer.bos_token_id, *words, tokenizer.eos_token_id]
            piece[: len(tokens)] = torch.tensor(tokens)
        results.append(pieces)
    return results
