"""Tiny stand-ins for pretrained networks."""

import json
import os
from pathlib import Path

import torch
from filelock import FileLock

from support.pictures import COLOURS

WORDS = [*COLOURS, "a", "one", "square", "bar", "on", "black", "picture", "of", "nice"]


def write_encoder(folder, seed=0, pooling=None):
    """A random BERT that knows `WORDS`. With `pooling`, in Sentence Transformers' layout."""
    import transformers

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": len(vocabulary)}
    config = transformers.BertConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = transformers.BertModel(config)
    network.embeddings.position_embeddings.weight.data *= 0.1
    network.save_pretrained(folder)
    ids = {word: n for n, word in enumerate(vocabulary)}
    transformers.BertTokenizer(ids, do_lower_case=True).save_pretrained(folder)
    if pooling:
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
        modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
        listed = [
            {"type": f"sentence_transformers.models.{k}", "path": v} for k, v in modules.items()
        ]
        (folder / "modules.json").write_text(json.dumps(listed))
    return folder


def write_resnet(folder, seed=0):
    """A random ResNet of three stages, whose batch norms do something."""
    import transformers

    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 12, 16], depths=[1, 1, 1], layer_type="basic"
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = transformers.ResNetModel(config)
        network(torch.randn(4, 3, 32, 32))
    network.save_pretrained(folder)
    halves = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(halves))
    return folder


def tiny_backbone():
    """One for all tests, and for the processes that they start."""
    folder = Path(os.environ["TINY_BACKBONE"])
    with FileLock(folder.with_suffix(".lock")):
        return folder if (folder / "preprocessor_config.json").exists() else write_resnet(folder)
