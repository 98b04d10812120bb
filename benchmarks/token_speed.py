"""The speed of cached sampling, of the quantizer and of a dVAE step, each beside its baseline.

    python benchmarks/token_speed.py [sampling] [quantizer] [dvae]

All run on one thread, with random weights. Sampling and the quantizer have the same allocator
settings on both sides.
It prints Markdown tables.
"""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch
from running import call, side_by_side
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import conv2d, gumbel_softmax, kl_div, mse_loss, one_hot, pad

from impasto import Condition, ConditionSpec, DataSpec
from impasto.core.seeds import CPU, Noise
from impasto.core.settings import nest
from impasto.core.specs import Grid
from impasto.engine.learner import Learner
from impasto.engine.parallel import World
from impasto.engine.tuning import tuned
from impasto.layers.quantizers import EmaCodebook
from impasto.maths.autoregressive import draw_tokens
from impasto.nets.pixelsnail import PixelSnail
from impasto.nets.transformer import CausalTransformer
from impasto.runs.config import layered, read_recipe, recipe_class
from impasto.runs.sizing import preliminary

BATCH = 16
LEVEL = Grid(stride=4, codes=512, width=8)


def textbook_pass(network: PixelSnail, tokens: Tensor) -> Tensor:
    """The same logits as other projects compute them: convolved one-hots, and a T x T softmax."""
    embedding = network.tokens
    taps = embedding.rows().unflatten(1, (12, -1)).permute(2, 0, 1)
    kernel = pad(taps, (0, 3)).unflatten(2, (3, 5))
    planes = pad(one_hot(tokens, LEVEL.codes).permute(0, 3, 1, 2).float(), (2, 2, 2, 0))
    embedding.forward = lambda _: conv2d(planes, kernel).flatten(2).mT
    with sdpa_kernel(SDPBackend.MATH):
        logits = network(tokens, Condition())
    del embedding.forward
    return logits


@torch.no_grad()
def sampling() -> None:
    print("| Network | Grid | Cached, s | Our full pass per token | Textbook pass per token |")
    print("|---|---|---|---|---|")
    networks = {
        "PixelSNAIL": partial(PixelSnail, PixelSnail.Config(vocabulary="table")),
        "transformer": partial(CausalTransformer, CausalTransformer.Config(width=192)),
    }
    for name, build in networks.items():
        for side in (8, 16, 32):
            network = build(level=LEVEL, size=(side, side), condition=ConditionSpec()).eval()
            tokens = torch.randint(LEVEL.codes, (BATCH, side, side))
            passes = [partial(network, tokens, Condition())]
            if isinstance(network, PixelSnail):
                passes.append(partial(textbook_pass, network, tokens))
                torch.testing.assert_close(passes[0](), passes[1](), atol=1e-4, rtol=0)
            cached = partial(network.fill, tokens, Condition(), choose)
            (least, _), *others = side_by_side(cached, *passes, rounds=5 if side < 32 else 3)
            cells = [f"{t * side**2:,.1f} s, {ratio * side**2:,.0f}x" for t, ratio in others]
            row = [name, f"{side}x{side}", f"{least:.2f}", *cells, ""][:5]
            print(f"| {' | '.join(row)} |", flush=True)


def choose(_position: int, logits: Tensor) -> Tensor:
    return draw_tokens(logits, torch.rand(len(logits)))


def quantizer() -> None:
    """Search, loss, gradient and codebook update, for 4,096 vectors of width 64."""
    from vector_quantize_pytorch import VectorQuantize

    print("| Codes | Ours, ms | vector-quantize-pytorch, ms | Speed-up |\n|---|---|---|---|")
    x = torch.randn(BATCH, 16, 16, 64, requires_grad=True)

    def ours(book: EmaCodebook) -> None:
        result = book(x)
        book.observe(result, Noise(rows=range(BATCH), total=BATCH))
        (result.vectors.mean() + result.error.mean()).backward()
        book.commit(applied=True)

    def theirs(book: nn.Module) -> None:
        vectors, _, loss = book(x.flatten(1, 2))
        (vectors.mean() + loss).backward()

    for codes in (512, 8192):
        book = EmaCodebook(EmaCodebook.Config(codes=codes, width=64))
        book.start(x.detach())
        pair = partial(ours, book), partial(theirs, VectorQuantize(64, codes, decay=0.99))
        (least, _), (other, ratio) = side_by_side(*pair, rounds=9)
        print(f"| {codes:,} | {1000 * least:.1f} | {1000 * other:.1f} | {ratio:.1f}x |")


def dvae_step(form: str) -> Callable[[], object]:
    """UniTable's network, 64 wide, with 8,192 codes of width 128, on 64 px images."""
    name, given = read_recipe("dvae/unitable-1m")
    small = {"model.network.width": 64, "model.code_width": 128, "train.batch_size": BATCH}
    config = preliminary(name, layered(given, nest(small)))
    recipe = recipe_class(name)(config.own, DataSpec(channels=3, height=64, width=64))
    model, images = recipe.model, torch.rand(BATCH, 3, 64, 64)
    if form == "ours":
        learner = Learner(recipe, config.shared, CPU, World())
        return lambda: learner.advance([{"image": 2 * images - 1}], None)

    head = nn.Conv2d(64, 8192, 1)
    encoder, decoder = (nn.Sequential(*part) for part in (model.encoder, model.decoder))
    network = nn.ModuleList([encoder, head, model.embedding, decoder])
    optimizer = torch.optim.AdamW(network.to(memory_format=torch.contiguous_format).parameters())

    def plain() -> None:
        logits = head(encoder(images))
        shares = gumbel_softmax(logits, dim=1)
        mixed = torch.einsum("bkhw,kd->bdhw", shares, model.embedding.weight)
        loss = mse_loss(decoder(mixed), images)
        if form == "plain+kl":
            log_q = logits.flatten(2).mT.log_softmax(2)
            uniform = torch.tensor(1 / 8192).log()
            loss = loss + 0 * kl_div(uniform, log_q, reduction="batchmean", log_target=True)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.2)
        optimizer.step()
        optimizer.zero_grad()

    return plain


def dvae() -> None:
    """Each form in a process of its own, since the allocator's settings hold for all of one."""
    forms = {
        "ours": "Ours",
        "plain+heap": "Plain, with our allocator settings",
        "plain": "Plain",
        "plain+kl": "Plain, with the KL term computed at weight 0, as published",
    }
    rounds = [[call(sys.executable, __file__, "--alone", f) for f in forms] for _ in range(3)]
    columns = list(zip(*rounds, strict=True))
    times = [min(float(run.output) for run in runs) for runs in columns]
    print("| Form | ms per step | Ours is faster by | Peak MB |\n|---|---|---|---|")
    for name, least, runs in zip(forms.values(), times, columns, strict=True):
        peak = max(run.peak_megabytes for run in runs)
        print(f"| {name} | {1000 * least:.0f} | {least / times[0]:.2f}x | {peak:.0f} |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    if sys.argv[1:2] == ["--alone"]:
        keeps_heap = sys.argv[2] in ("ours", "plain+heap")
        with tuned(CPU, deterministic=False) if keeps_heap else nullcontext():
            print(side_by_side(dvae_step(sys.argv[2]), rounds=3)[0][0])
    else:
        # dvae goes first, since a child's peak memory starts from what its parent holds.
        parts = {part.__name__: part for part in (dvae, quantizer, sampling)}
        with tuned(CPU, deterministic=False):
            for chosen in sys.argv[1:] or parts:
                parts[chosen]()
                print()
