"""A frozen text encoder, read as Sentence Transformers (Reimers and Gurevych 2019) reads it."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import linear, normalize

from impasto.core.errors import UserError, listed
from impasto.core.notices import notice
from impasto.core.specs import TextSpec
from impasto.nn.frozen import FrozenNetwork, Role, read_json

_ROLE = Role("Reading text", "text.encoder=FOLDER in training, --text-encoder FOLDER afterwards")
_PROBE = "A small red bird sits on 2 branches."
_LONGEST = 512
_AT_ONCE = 1024
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# Each takes one text's words (T, D). They stand in the order in which several are joined.
_POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "cls": lambda words: words[0],
    "max": lambda words: words.amax(0),
    "mean": lambda words: words.mean(0),
    "mean_sqrt_len_tokens": lambda words: words.sum(0) / len(words) ** 0.5,
    "weightedmean": lambda words: normalize(torch.arange(1.0, len(words) + 1), 1, 0) @ words,
    "lasttoken": lambda words: words[-1],
}
_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "weightedmean": "weightedmean_tokens",
}
# By name, since importing what a file names would run its choice of code.
_ACTIVATIONS = {"Identity": torch.clone, "Tanh": torch.tanh, "ReLU": torch.relu}


class TextEncoder:
    """Turns texts into sentence vectors and word vectors.

    A model with no modules.json, such as BERT or T5, gives the mean of its words as the sentence.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        frozen = FrozenNetwork(name, _ROLE, revision)
        self.name = name
        self.revision = frozen.revision
        network = frozen.network
        self.pooling: list[str] = ["mean"]
        self._has_cut = False
        self._layers: list[Callable[[Tensor], Tensor]] = []
        with frozen.loading() as transformers:
            if network.config.is_encoder_decoder:
                network = network.get_encoder()
            self.network = getattr(network, "text_model", network)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                frozen.network_folder, trust_remote_code=False
            )
            self._read_modules(frozen.folder)
            self._read_options(frozen.folder, frozen.network_folder)
            ((sentence, words),) = self([_PROBE])
        self.width, self.word_width = len(sentence), words.shape[1]
        self.probe = tuple(round(x, 5) for x in sentence[:16].tolist())

    def _read_modules(self, folder: Path) -> None:
        for module in read_json(folder / "modules.json") or ():
            kind = module["type"].rpartition(".")[2]
            inside = folder / module["path"]
            if kind == "Pooling":
                self.pooling = _pooling_modes(read_json(inside / "config.json"))
            elif kind == "Dense":
                self._layers.append(_dense(inside))
            elif kind == "Normalize":
                self._layers.append(lambda x: normalize(x, dim=0))
            elif kind != "Transformer":
                raise UserError(
                    f"The text encoder {self.name} has a {kind} module, which impasto cannot run. "
                    "Choose another text.encoder."
                )

    def _read_options(self, folder: Path, body: Path) -> None:
        options = read_json(body / "sentence_bert_config.json") or {}
        longest = options.get("max_seq_length") or _LONGEST
        self._longest = min(longest, self._tokenizer.model_max_length)
        self._lowers = options.get("do_lower_case", False)
        options = read_json(folder / "config_sentence_transformers.json") or {}
        self._prefix = (options.get("prompts") or {}).get(options.get("default_prompt_name"), "")

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> list[tuple[Tensor, Tensor]]:
        """For each text, on the CPU: its own vector (D,), and those of its words (T, D')."""
        tokens = self._token_ids(texts, truncation=True, max_length=self._longest)
        if not self._has_cut and any(len(ids) == self._longest for ids in tokens):
            self._has_cut = True
            notice(f"The text encoder {self.name} reads a text's first {self._longest} tokens.")
        results: dict[int, tuple[Tensor, Tensor]] = {}
        # Texts of one length go together, so that there is no padding to pay for or to mask.
        for length in set(map(len, tokens)):
            rows = [row for row, ids in enumerate(tokens) if len(ids) == length]
            ids = torch.tensor([tokens[row] for row in rows], device=self.network.device)
            states = self.network(input_ids=ids, attention_mask=torch.ones_like(ids))[0].cpu()
            for row, words in zip(rows, states, strict=True):
                sentence = torch.cat([_POOLINGS[mode](words) for mode in self.pooling])
                for layer in self._layers:
                    sentence = layer(sentence)
                results[row] = sentence, words
        return [results[row] for row in range(len(texts))]

    def _token_ids(self, texts: Sequence[str], **options: Any) -> list[list[int]]:
        texts = [self._prefix + (text.lower() if self._lowers else text) for text in texts]
        return self._tokenizer(texts, **options)["input_ids"]

    def unreadable_warning(self, texts: Iterable[str], kind: str = "captions") -> str | None:
        """A warning if some texts have unknown tokens, or differ and yet get the same tokens.

        It only tokenizes, so it is cheap enough for all the captions of a dataset.
        """
        distinct = list(dict.fromkeys(texts))
        unknown = self._tokenizer.unk_token_id
        first_with: dict[int, str] = {}
        unreadable: dict[str, None] = {}
        for start in range(0, len(distinct), _AT_ONCE):
            part = distinct[start : start + _AT_ONCE]
            tokens = self._token_ids(part, add_special_tokens=False, verbose=False)
            for text, ids in zip(part, tokens, strict=True):
                twin = first_with.setdefault(hash(tuple(ids)), text)
                if unknown in ids or _letters(twin) != _letters(text):
                    unreadable |= dict.fromkeys([twin, text])
        if not unreadable:
            return None
        shown = listed([_quoted(text) for text in unreadable], 3)
        remedy = f"For other scripts and for emoji, train with text.encoder={_MULTILINGUAL}."
        if _MULTILINGUAL.partition("/")[2] in self.name:
            remedy = "Put them in other words, or train with another text.encoder."
        return (
            f"the text encoder {self.name} does not know some words or characters of these {kind}, "
            f"so it cannot tell them from others that differ only there: {shown}. {remedy}"
        )

    def require_same(self, spec: TextSpec) -> None:
        """Refuse a model that was trained with another encoder.

        A fixed sentence's vector tells, as it covers the tokenizer and the pooling too.
        """
        if not same_vectors(TextSpec(width=self.width, probe=self.probe), spec):
            revision = f" (revision {spec.revision})" if spec.revision else ""
            raise UserError(
                f"The text encoder {self.name} gives other vectors than the one that this model "
                f"was trained with, {spec.encoder}{revision}. Name a copy of that one."
            )


def same_vectors(one: TextSpec | None, other: TextSpec | None) -> bool:
    """Whether two models read text alike, as far as can be told, and up to rounding."""
    if one is None or other is None:
        return one is other
    if (one.width, len(one.probe)) != (other.width, len(other.probe)):
        return False
    return math.dist(one.probe, other.probe) <= 0.01 * math.hypot(*one.probe)


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")


def _letters(text: str) -> str:
    """A text without its case and its spacing, which an encoder may well ignore."""
    return "".join(text.casefold().split())


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    """Newer files name the modes; older ones have a flag for each."""
    if named := config.get("pooling_mode"):
        return [named] if isinstance(named, str) else list(named)
    return [mode for mode in _POOLINGS if config.get(f"pooling_mode_{_FLAGS.get(mode, mode)}")]


def _dense(folder: Path) -> Callable[[Tensor], Tensor]:
    weights = {name: w.float() for name, w in load_file(folder / "model.safetensors").items()}
    name = read_json(folder / "config.json")["activation_function"].rpartition(".")[2]
    activation: Any = _ACTIVATIONS[name]
    return lambda x: activation(linear(x, weights["linear.weight"], weights.get("linear.bias")))
