"""The quantizer of vector-quantize-pytorch, as a `model.quantizer` of 512 codes for our networks.

It compares by cosine, which restores pictures better than its Euclidean form and its SimVQ.
"""

import torch
from torch import Tensor
from vector_quantize_pytorch import VectorQuantize

from impasto import Settings
from impasto.models.tokenizers.vqvae.quantizers import Quantized, Quantizer

CODES, WIDTH = 512, 8


class Peer(Quantizer):
    class Config(Settings):
        pass

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.inner = VectorQuantize(  # with the remedies that its README advises
            WIDTH,
            CODES,
            use_cosine_sim=True,
            kmeans_init=True,
            threshold_ema_dead_code=0.2,
            rotation_trick=True,
        )

    @property
    def vectors(self) -> Tensor:  # type: ignore[override]
        return self.inner.codebook

    def forward(self, inputs: Tensor) -> Quantized:
        vectors, tokens, loss = self.inner(inputs.flatten(1, 2).float())
        grid = inputs.shape[:3]
        error = loss * torch.ones(grid, device=inputs.device)
        return Quantized(inputs.detach(), vectors.view(*grid, -1), tokens.view(grid), error)
