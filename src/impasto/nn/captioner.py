"""A pretrained vision-language model that writes a caption for each picture."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image

from impasto.core.errors import UserError, first_line, is_out_of_memory
from impasto.core.text import tidy
from impasto.nn.frozen import quietly
from impasto.storage.atomic import read_json
from impasto.storage.hub import fetch_folder, refuse_if_denied

DEFAULT_CAPTIONER = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
"""SmolVLM2 (Marafioti et al. 2025)."""

_REQUEST = "Describe this image in one sentence."
# A small model that begins its own answer often says no more than "In this image we can see
# flowers". With these words put in its mouth, it goes on with the subject and its looks.
_OPENING = "The image shows"
_MOST_TOKENS = 75  # all that Stable Diffusion's text encoder reads

_PICTURE = r"(?:the|this) (?:image|picture|photo|photograph)"
_PREAMBLE = re.compile(
    rf"(?:in {_PICTURE},? (?:(?:we|i|you) can see|there (?:is|are))"
    rf"|{_PICTURE} (?:shows|features|depicts|displays|contains|presents|captures|is(?: of)?)) ",
    re.I,
)


class Captioner:
    """Any chat model of transformers that takes pictures. None of its own code is run."""

    def __init__(self, name: str, device: torch.device) -> None:
        import transformers  # only here, as it takes seconds

        self.name = name
        self._logging = transformers.logging
        has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        try:
            with quietly(self._logging):
                folder, _ = fetch_folder(name, None, purpose="Captioning")
                # SmolVLM2's own processor needs torchvision, for videos. For pictures it is the
                # same as that of Idefics3.
                is_smolvlm2 = read_json(folder / "config.json")["model_type"] == "smolvlm"
                kind = transformers.Idefics3Processor if is_smolvlm2 else transformers.AutoProcessor
                self._processor: Any = kind.from_pretrained(folder, trust_remote_code=False)
                self._network: Any = transformers.AutoModelForImageTextToText.from_pretrained(
                    folder,
                    use_safetensors=True,
                    trust_remote_code=False,
                    dtype=torch.bfloat16 if has_bf16 else torch.float32,
                ).to(device)
                self._prompt(_REQUEST)  # which fails for a model without a chat template
        except Exception as error:  # files, HTTP and unknown architectures have their own kinds
            if isinstance(error, UserError) or is_out_of_memory(error):
                raise
            refuse_if_denied(error, name)
            raise UserError(
                f"{name} cannot be loaded as a vision-language model: "
                f"{first_line(ValueError(str(error).strip()))}. Give --model the name of one, such "
                f"as {DEFAULT_CAPTIONER}. Without a network, fetch it elsewhere "
                "(hf download NAME --local-dir FOLDER), and name that folder."
            ) from error
        # SmolVLM would also read up to 16 enlarged tiles, each as costly as the whole picture.
        self._processor.image_processor.do_image_splitting = False
        self._processor.tokenizer.padding_side = "left"

    def __call__(self, pictures: Sequence[Image.Image], instruction: str | None) -> list[str]:
        """A caption for each RGB picture: one sentence, or the answer to the `instruction`."""
        tokenizer = self._processor.tokenizer
        ends = self._network.generation_config.eos_token_id
        ends = list(ends) if isinstance(ends, list) else [ends or tokenizer.eos_token_id]
        if instruction is None:
            prompt = f"{self._prompt(_REQUEST)} {_OPENING}".replace("\n ", "\n")
            ends.append(tokenizer.encode(".", add_special_tokens=False)[-1])
        else:
            prompt = self._prompt(instruction)
        with quietly(self._logging):
            inputs = self._processor(
                text=[prompt] * len(pictures),
                images=[[picture] for picture in pictures],
                padding=True,
                return_tensors="pt",
            ).to(self._network.device, self._network.dtype)
            tokens = self._network.generate(
                **inputs, do_sample=False, max_new_tokens=_MOST_TOKENS, eos_token_id=ends
            )
        answers = tokens[:, inputs["input_ids"].shape[1] :]
        return [
            as_caption(
                tokenizer.decode(answer, skip_special_tokens=True),
                is_cut_off=not set(answer) & set(ends),
            )
            for answer in answers.tolist()
        ]

    def _prompt(self, instruction: str) -> str:
        content = [{"type": "image"}, {"type": "text", "text": instruction}]
        return self._processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=False
        )


def as_caption(answer: str, *, is_cut_off: bool = False) -> str:
    """A model's answer as one line, without "The image shows" or a last full stop.

    One that is cut off ends with its last whole sentence, or else its last whole clause.
    """
    text = tidy(answer)
    if preamble := _PREAMBLE.match(text):
        text = text[preamble.end() :]
    if is_cut_off:
        text = f"{text} ".rpartition(". ")[0] or text.rpartition(", ")[0] or text
    return text.rstrip(".")
