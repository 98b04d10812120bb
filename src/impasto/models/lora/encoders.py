"""The base's autoencoder as a codec, and its text encoders as the reader of prompts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from impasto.core.errors import UserError, listed
from impasto.core.notices import warn
from impasto.core.specs import DataSpec, TextSpec
from impasto.core.text import NO_DEFAULT_PROMPT, Prompt, Prompts, Text
from impasto.inference.codec import Codec
from impasto.models.lora.base import Base

_REMEMBERED = 64


class VaeCodec(Codec):
    """It takes one picture at a time, in float32: Stable Diffusion XL's overflows in float16."""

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
        self.base, self._known = base, dict[str, tuple[Tensor, Tensor]]()
        self.register_buffer("place", torch.empty(0), persistent=False)

    def use(self, name: str) -> None:
        raise UserError("An adapter reads text with its base's encoders. Name that base: --base.")

    def forward(self, prompt: Prompt) -> Text:
        if hasattr(prompt, "shape"):
            raise UserError("This model attends to words, so it needs a prompt, not its vector.")
        if not (texts := self.texts(prompt)):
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
        found = self._known | dict(zip(new, self.encoded(new) if new else (), strict=True))
        self._known = dict(list(found.items())[-_REMEMBERED:])
        sentences, words = zip(*(found[text] for text in texts), strict=True)
        return {"sentence": torch.stack(sentences), "words": torch.stack(words)}

    def encoded(self, texts: Sequence[str]) -> Iterator[tuple[Tensor, Tensor]]:
        """Each text's pooled vector (D,) and word vectors (T, D'), on the CPU."""
        base, device = self.base, self.place.device
        parts = [part for part in base.classes if part.startswith("text_encoder")]
        tokenizers = [base.tokenizer(part) for part in parts]
        with ExitStack() as stack:
            encoders = [stack.enter_context(base.visiting(part, device)) for part in parts]
            most = min(tokenizers[0].model_max_length, encoders[0].config.max_position_embeddings)
            if long := [t for t in texts if len(tokenizers[0](t, verbose=False).input_ids) > most]:
                cut = listed([f"{text[:40]}..." for text in long], 2)
                warn(f"the base reads only the first {most - 2} tokens of a text, which cuts {cut}")
            form = {"padding": "max_length", "max_length": most, "truncation": True}
            for text in texts:
                ids = (split(text, **form, return_tensors="pt").input_ids for split in tokenizers)
                outputs = [
                    encoder(tokens.to(device), output_hidden_states=True)
                    for encoder, tokens in zip(encoders, ids, strict=True)
                ]
                if base.is_xl:  # it takes the last layer but one, of both encoders
                    words = torch.cat([output.hidden_states[-2] for output in outputs], 2)
                    yield outputs[1].text_embeds[0].cpu(), words[0].cpu()
                else:
                    yield outputs[0].pooler_output[0].cpu(), outputs[0].last_hidden_state[0].cpu()
