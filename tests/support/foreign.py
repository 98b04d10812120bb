"""Other projects' checkpoints: the reference ones, and networks in their layouts at any size.

Those with a `forward` compute what the project's own do. The rest only have its names and shapes.
"""

import json
import tempfile
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d, interpolate, leaky_relu, max_pool2d, pad
from torch.nn.utils import spectral_norm

import impasto
from impasto.core.settings import flatten
from impasto.planning.config import read_recipe
from support.places import SHARED
from support.runs import after_each_step


def imported(source, **options):
    with tempfile.TemporaryDirectory() as folder:
        return impasto.load(impasto.import_checkpoint(source, out=folder, **options), device="cpu")


def reference(case, file="", **options):
    """The model from a reference checkpoint, and what its project's own code computed."""
    if not (folder := SHARED / "reference" / case).exists():
        pytest.skip("the reference checkpoints are not beside this checkout")
    with np.load(folder / "expected.npz") as arrays:
        expected = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return imported(folder / file, **options), expected


def beside_preset(model, preset):
    """The settings in which a model departs from a preset."""
    own = dict(flatten(model.config.model_dump(mode="json")))
    return {key: own[key] for key, v in flatten(read_recipe(preset)[1]["model"]) if own[key] != v}


def assert_close(found, expected, atol=1e-4):
    torch.testing.assert_close(found, expected, atol=atol, rtol=0)


def translated(model, images, **options):
    """In the projects' own range."""
    return 2 * model.translate((images + 1) / 2, **options) - 1


def save(content, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content.state_dict() if isinstance(content, nn.Module) else content, path, **options)
    return path


def assert_same_model(one, other):
    assert one.config == other.config
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


def fine_tuned(folder, data, settings=(), recipe=None):
    """The recipe after a step that is too small to move a weight, and the run."""
    recipes, recipe = [], recipe or impasto.info(folder)["recipe"]
    groups = json.loads((folder / "imported.json").read_text())["settings"]["optimizers"]
    still = {f"optimizers.{group}.lr": 1e-12 for group in groups}
    run = {
        "train.init": str(folder),
        "train.steps": 1,
        "train.batch_size": 2,
        "train.device": "cpu",
    }
    with after_each_step(lambda learner: recipes.append(learner.recipe)):
        run = impasto.train(
            recipe,
            data,
            out=folder.with_name(f"run-{recipe}"),
            settings=run | still | dict(settings),
        )
    return recipes[0].eval(), run


def refusal(cli, path, *flags):
    outcome = cli("import", path, "--out", out := path.parent / "refused", *flags)
    assert (outcome.status, outcome.out, out.exists()) == (2, "", False)
    return outcome.err


def assert_saving_makes_no_difference(folder, weights, wrap=dict, **options):
    """Neither a `module.` prefix, nor a GPU, nor the order of the tensors."""
    wrapped = wrap({f"module.{name}": weights[name] for name in sorted(weights, reverse=True)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
        path = save(wrapped, folder / "gpu.pt")
    assert b"cuda:3" in path.read_bytes()
    plain = save(wrap(weights), folder / "plain.pt")
    assert_same_model(imported(path, **options), imported(plain, **options))


def stirred(network):
    """No gate at zero and no norm at its start, either of which would hide a mix-up."""
    for tensor in network.state_dict().values():
        if tensor.is_floating_point() and tensor.ndim < 2:
            tensor.add_(0.3 * torch.rand(tensor.shape))
    return network.eval().requires_grad_(False)


class Holder(nn.Module):
    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, chain(*part) if isinstance(part, list) else part)

    def forward(self, x):
        return next(self.children())(x)


class Residual(Holder):
    def forward(self, x):
        return x + super().forward(x)


class Skip(Holder):
    def forward(self, x):
        return torch.cat([x, super().forward(x)], 1)


chain, nothing, relu = nn.Sequential, nn.Identity, nn.ReLU
NORMS = {"instance": nn.InstanceNorm2d, "batch": nn.BatchNorm2d, "none": nothing}


def conv(inputs, outputs, size=3, stride=1, padding=None, **options):
    padding = (size - 1) // 2 if padding is None else padding
    return nn.Conv2d(inputs, outputs, size, stride, padding, **options)


def up(inputs, outputs, **options):
    return nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, **options)


def learned(*shape):
    return nn.Parameter(torch.rand(shape))


def dvae(channels=3, width=6, stages=2, codes=12, code_width=5):
    def half(stride, inputs, outputs):
        for stage in range(stages):
            yield chain(stride(width if stage else inputs, width), relu())
            yield Residual(
                net=[conv(width, width), relu(), conv(width, width), relu(), conv(width, width, 1)]
            )
        yield conv(width, outputs, 1)

    encoder = list(half(lambda i, o: conv(i, o, 4, 2), channels, codes))
    decoder = list(half(up, code_width, channels))
    return stirred(
        Holder(codebook=nn.Embedding(codes, code_width), encoder=encoder, decoder=decoder)
    )


def vqvae(channels=3, octaves=(2, 1), width=8, blocks=1, codes=9, code_width=3):
    norm, levels = nn.BatchNorm2d, len(octaves)

    def stack():
        pairs = (width, 5), (5, width)
        branches = (
            [m for i, o in pairs for m in (conv(i, o, bias=False), norm(o), relu())]
            for _ in range(blocks)
        )
        return Holder(stack=[Holder(layers=branch, alpha=learned()) for branch in branches])

    encoders, books, decoders = [], [], []
    for level, n in enumerate(octaves):
        widths, outputs = (
            [width if level else channels, width // 2, *[width] * (n - 1)],
            code_width if level else channels,
        )
        strides = [chain(conv(i, o, 4, 2), norm(o)) for i, o in pairwise(widths)]
        encoders.append(Holder(layers=[*strides, conv(widths[-1], width), norm(width), stack()]))
        books.append(
            Holder(
                conv_in=conv(width + code_width * (level < levels - 1), code_width, 1),
                cluster_size=learned(codes),
                embed=learned(code_width, codes),
                embed_avg=learned(code_width, codes),
            )
        )
        widths = [width, width // 2, *[outputs] * (n - 1)]
        strides = [chain(up(i, o), norm(o)) for i, o in pairwise(widths)]
        decoders.append(
            Holder(
                layers=[
                    conv(code_width * (levels - level), width),
                    stack(),
                    *strides,
                    conv(widths[-1], outputs),
                    norm(outputs),
                ]
            )
        )

    def stage(n):
        return chain(
            *(m for _ in range(n) for m in (up(code_width, code_width), norm(code_width), relu()))
        )

    upscalers = [
        Holder(stages=[stage(n) for n in octaves[top:0:-1]]) for top in range(levels - 1, 0, -1)
    ]
    return stirred(
        Holder(encoders=encoders, codebooks=books, decoders=decoders, upscalers=upscalers)
    )


class Filtered(nn.Module):
    def __init__(self, width, *, halves):
        super().__init__()
        taps, self.halves = torch.tensor([1.0, 2, 1]) / 4, halves
        self.register_buffer("filt", taps.outer(taps).repeat(width, 1, 1, 1))

    def forward(self, x):
        if self.halves:
            return conv2d(pad(x, [1] * 4, "reflect"), self.filt, stride=2, groups=x.shape[1])
        return interpolate(x, scale_factor=2, mode="bilinear")


def resnet(channels=(3, 3), width=4, blocks=2, norm="instance", dropout=False, antialias=False):
    bias, norm, mirror = norm == "instance", NORMS[norm], nn.ReflectionPad2d
    layers = [mirror(3), conv(channels[0], width, 7, padding=0, bias=bias), norm(width), relu()]
    for inputs in (width, 2 * width):
        layers += [conv(inputs, 2 * inputs, 3, 2 - antialias, bias=bias), norm(2 * inputs), relu()]
        layers += [Filtered(2 * inputs, halves=True)] * antialias
    for _ in range(blocks):
        first, second = (
            [mirror(1), conv(4 * width, 4 * width, padding=0, bias=bias), norm(4 * width)]
            for _ in "12"
        )
        layers.append(Residual(conv_block=[*first, relu(), *[nn.Dropout()] * dropout, *second]))
    for outputs in (2 * width, width):
        if antialias:
            layers += [Filtered(2 * outputs, halves=False), conv(2 * outputs, outputs, bias=bias)]
        else:
            layers.append(nn.ConvTranspose2d(2 * outputs, outputs, 3, 2, 1, 1, bias=bias))
        layers += [norm(outputs), relu()]
    return stirred(
        Holder(model=[*layers, mirror(3), conv(width, channels[1], 7, padding=0), nn.Tanh()])
    )


def paired_unet(channels=(3, 3), widths=(3, 5, 6, 6), norm="batch"):
    bias, norm, inner = norm == "instance", NORMS[norm], None
    for outer, width in reversed(list(pairwise(widths))):
        layers = [
            nn.LeakyReLU(0.2),
            conv(outer, width, 4, 2, bias=bias),
            *([norm(width), inner] if inner else []),
        ]
        inner = Skip(
            model=[*layers, relu(), up(width * (2 if inner else 1), outer, bias=bias), norm(outer)]
        )
    first = conv(channels[0], widths[0], 4, 2, bias=bias)
    return stirred(
        Holder(
            model=Holder(model=[first, inner, relu(), up(2 * widths[0], channels[1]), nn.Tanh()])
        )
    )


def patchgan(channels=3, width=4, layers=2, norm="instance", antialias=False):
    body = []
    for n, (i, o) in enumerate(pairwise([channels, *(width * 2**n for n in range(layers + 1))])):
        halves = n < layers
        body.append(conv(i, o, 4, 1 + (halves and not antialias), bias=not n or norm == "instance"))
        body += [*[NORMS[norm](o)] * bool(n), nn.LeakyReLU(0.2)]
        body += [Filtered(o, halves=True)] * (halves and antialias)
    return stirred(Holder(model=[*body, conv(o, 1, 4)]))


def ugatit(width=2, blocks=1, positions=1):
    def plain(inputs, outputs, size=3):
        return conv(inputs, outputs, size, bias=False)

    def linear(inputs=4 * width, outputs=4 * width):
        return nn.Linear(inputs, outputs, bias=False)

    wide, down, enlarging, styled = 4 * width, [], [], {}
    for sizes in ((3, width, 7), (width, 2 * width), (2 * width, wide)):
        down += [nothing(), plain(*sizes), nothing(), relu()]
    for n in range(1, blocks + 1):
        down.append(
            Holder(conv_block=[plain(wide, wide) if i in (1, 5) else nothing() for i in range(7)])
        )
        parts = {f"conv{i}": plain(wide, wide) for i in "12"}
        styled[f"UpBlock1_{n}"] = Holder(
            **parts, **{f"norm{i}": Holder(rho=learned(1, wide, 1, 1)) for i in "12"}
        )
    for outputs in (2 * width, width):
        norm = Holder(**{name: learned(1, outputs, 1, 1) for name in ("rho", "gamma", "beta")})
        enlarging += [nothing(), nothing(), plain(2 * outputs, outputs), norm, relu()]
    return Holder(
        gap_fc=linear(outputs=1),
        gmp_fc=linear(outputs=1),
        gamma=linear(),
        beta=linear(),
        conv1x1=conv(2 * wide, wide, 1),
        DownBlock=down,
        FC=[linear(wide * positions), relu(), linear()],
        UpBlock2=[*enlarging, nothing(), plain(width, 3, 7)],
        **styled,
    ).state_dict()


class UgatitCritic(Holder):
    def __init__(self, width=2, layers=1):
        body = []
        for n, (i, o) in enumerate(pairwise([3, *(width * 2**n for n in range(layers + 1))])):
            layer = spectral_norm(conv(i, o, 4, 1 + (n < layers), padding=0))
            body += [nn.ReflectionPad2d(1), layer, nn.LeakyReLU(0.2)]
        pools = {name: spectral_norm(nn.Linear(o, 1, bias=False)) for name in ("gap_fc", "gmp_fc")}
        last = spectral_norm(conv(o, 1, 4, padding_mode="reflect", bias=False))
        super().__init__(model=body, conv1x1=conv(2 * o, o, 1), conv=last, **pools)
        self(torch.zeros(1, 3, 32, 32))  # a step of the power iteration
        self.eval()

    def forward(self, x):
        x = self.model(x)
        logits = torch.cat([self.gap_fc(x.mean((2, 3))), self.gmp_fc(x.amax((2, 3)))], 1)
        weighed = [x * layer.weight[:, :, None, None] for layer in (self.gap_fc, self.gmp_fc)]
        return [self.conv(leaky_relu(self.conv1x1(torch.cat(weighed, 1)), 0.2))[:, 0], logits]


def munit(channels=3, width=2, halvings=1, blocks=2, style=3):
    def layer(*sizes, **norm):
        return Holder(conv=conv(*sizes), **norm)

    def stack(**norm):
        return Holder(
            model=[Holder(model=[layer(wide, wide, **norm) for _ in "12"]) for _ in range(blocks)]
        )

    widths = [width * 2**n for n in range(halvings + 1)]
    wide, styles = widths[-1], [width, 2 * width, *[4 * width] * 3]
    unused = Holder(running_mean=learned(wide), running_var=learned(wide))
    enlarging = [
        m
        for i, o in pairwise(widths[::-1])
        for m in (nothing(), layer(i, o, 5, norm=Holder(gamma=learned(o), beta=learned(o))))
    ]
    return Holder(
        enc_style=Holder(
            model=[
                layer(channels, width, 7),
                *(layer(i, o, 4) for i, o in pairwise(styles)),
                nothing(),
                conv(4 * width, style, 1),
            ]
        ),
        enc_content=Holder(
            model=[
                layer(channels, width, 7),
                *(layer(i, o, 4) for i, o in pairwise(widths)),
                stack(),
            ]
        ),
        dec=Holder(model=[stack(norm=unused), *enlarging, layer(width, channels, 7)]),
        mlp=Holder(
            model=[
                Holder(fc=nn.Linear(i, o)) for i, o in pairwise([style, 7, 7, 4 * blocks * wide])
            ]
        ),
    ).state_dict()


def munit_critic(channels=3, width=2, layers=2, scales=2):
    widths = [channels, *(width * 2**n for n in range(layers))]

    def scale():
        return chain(
            *(Holder(conv=conv(i, o, 4, 2)) for i, o in pairwise(widths)), conv(widths[-1], 1, 1)
        )

    return Holder(cnns=[scale() for _ in range(scales)]).state_dict()


def _biggan(first, multipliers, attention, block, **last):
    parts, sides = {"block1": spectral_norm(first)}, list(pairwise(multipliers))
    for number, pair in enumerate(sides, 2):
        parts[f"block{number}"] = block(*pair)
    c = sides[attention - 1][1]
    sizes = {"theta": (c, c // 8), "phi": (c, c // 8), "g": (c, c // 2), "o": (c // 2, c)}
    layers = {name: spectral_norm(conv(*pair, 1, bias=False)) for name, pair in sizes.items()}
    parts["non_local"] = Holder(gamma=learned(), **layers)
    network = Holder(main=list(parts.values()), **parts, **last)
    for layer in network.modules():  # what a step of the power iteration would make of it
        if hasattr(layer, "weight_v"):
            layer.weight_v.copy_(
                nn.functional.normalize(
                    layer.weight_u @ layer.weight_orig.detach().flatten(1), dim=0
                )
            )
    return network.state_dict()


def _bottleneck(inputs, inner, outputs):
    sizes = (inputs, inner, 1), (inner, inner), (inner, inner), (inner, outputs, 1)
    return {f"conv{n}": spectral_norm(conv(*own)) for n, own in enumerate(sizes, 1)}


def t2i(width=2, noise=3, sentence=5, norm="batch"):
    def conditional(channels):
        layers = {
            f"{name}_projection": spectral_norm(nn.Linear(noise + sentence, channels))
            for name in ("gammas", "betas")
        }
        return Holder(bn=NORMS[norm](channels, affine=False), **layers)

    def block(inputs, outputs):
        norms = {f"bn{n}": conditional(inputs if n == 1 else inputs // 4) for n in range(1, 5)}
        return Holder(**_bottleneck(inputs, inputs // 4, outputs), **norms)

    widths = [width * m for m in (16, 16, 16, 16, 8, 8, 8, 8, 4, 4, 2, 2, 1)]
    last = {"bn": NORMS[norm](width, affine=True), "block14": spectral_norm(conv(width, 3))}
    return _biggan(nn.Linear(noise, 256 * width), widths, 8, block, **last)


def t2i_critic(width=2, sentence=5):
    def block(inputs, outputs):
        wider = (
            {"conv_sc": spectral_norm(conv(inputs, outputs - inputs, 1))}
            if outputs > inputs
            else {}
        )
        return Holder(**_bottleneck(inputs, outputs // 4, outputs), **wider)

    widths = [width * m for m in (1, 2, 2, 4, 4, 8, 8, 8, 8, 16, 16, 16, 16)]
    last = {"emb_proj": nn.Linear(sentence, 16 * width), "linear_out": nn.Linear(16 * width, 1)}
    return _biggan(
        conv(3, width), widths, 4, block, **{k: spectral_norm(v) for k, v in last.items()}
    )


def roll_unet(inputs=2, multipliers=(1, 1), blocks=1, attending=(), context=0):
    """With the schedule, under the names that it has in a checkpoint."""

    def norm(width):
        return nn.GroupNorm(32, width)

    def block(i, o):
        return Holder(
            in_layers=[norm(i), nothing(), conv(i, o)],
            emb_layers=[nothing(), nn.Linear(128, o)],
            out_layers=[norm(o), nothing(), nothing(), conv(o, o)],
            skip_connection=conv(i, o, 1) if i != o else nothing(),
        )

    def attention(width, other):
        sizes = {"to_q": width, "to_k": other, "to_v": other}
        layers = {name: nn.Linear(own, width, bias=False) for name, own in sizes.items()}
        return Holder(to_out=[nn.Linear(width, width)], **layers)

    def transformer(w):
        parts = {f"norm{n}": nn.LayerNorm(w) for n in "123"} | {"attn1": attention(w, w)}
        parts |= {"attn2": attention(w, context)} if context else {}
        ff = Holder(net=[Holder(proj=nn.Linear(w, 8 * w)), nothing(), nn.Linear(4 * w, w)])
        return Holder(
            norm=norm(w),
            proj_in=conv(w, w, 1),
            proj_out=conv(w, w, 1),
            transformer_blocks=[Holder(ff=ff, **parts)],
        )

    def stage(i, level):
        o = 32 * multipliers[level]
        return chain(block(i, o), *[transformer(o)] * (level in attending))

    down, ups, skips = [chain(conv(inputs, 32))], [], [32]
    for level, multiplier in enumerate(multipliers):
        if level:
            down.append(chain(Holder(op=conv(skips[-1], skips[-1]))))
            skips.append(skips[-1])
        for _ in range(blocks):
            down.append(stage(skips[-1], level))
            skips.append(32 * multiplier)
    w = skips[-1]
    middle = [block(w, w), transformer(w), block(w, w)]
    for level in reversed(range(len(multipliers))):
        for _ in range(blocks + 1):
            ups.append(stage(w + skips.pop(), level))
            w = 32 * multipliers[level]
        ups[-1].extend([Holder(conv=conv(w, w))] * bool(level))
    time, out = (
        [nn.Linear(32, 128), nothing(), nn.Linear(128, 128)],
        [norm(32), nothing(), conv(32, 2)],
    )
    unet = Holder(
        time_embed=time, input_blocks=down, middle_block=middle, output_blocks=ups, out=out
    )
    beta = nn.Parameter(torch.linspace(0.001**0.5, 0.02**0.5, 200) ** 2)
    return Holder(ldm=Holder(eps_model=unet, beta=beta, alpha=learned(200))).state_dict()


class Polydis(Holder):
    """The texture encoder: lengths (B, 32, 128) -> a code."""

    def __init__(self):
        layers = {
            "fc1": nn.Linear(290, 9),
            "fc2": nn.Linear(9, 4),
            "cnn": [nn.Conv2d(1, 10, (4, 12), (4, 1))],
        }
        heads = {f"linear_{name}": nn.Linear(12, 3) for name in ("mu", "var")}
        super().__init__(gru=nn.GRU(4, 6, batch_first=True, bidirectional=True), **layers, **heads)

    def forward(self, lengths):
        x = max_pool2d(self.cnn(lengths[:, None]).relu(), (1, 4)).reshape(-1, 8, 290)
        return self.linear_mu(torch.cat(list(self.gru(self.fc2(self.fc1(x)))[1]), 1))
