"""The baselines of step_speed.py: training steps as they are usually written.

Each takes a recipe, for its initial weights, and gives a function that takes a step and returns the
loss. They use PyTorch's own layers, layout and Adam, in float32.
"""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, parametrize

from impasto import Condition
from impasto.models.diffusion.published.diffusers_export import as_unet
from impasto.models.gan.published import biggan
from impasto.models.tokenizers.autoencoders import ChannelsLast
from impasto.nn.attention import NonLocal
from impasto.nn.norms import GroupNorm

Step = Callable[[], Tensor]


def plainly(network: nn.Module) -> nn.Module:
    """In place, the same function from PyTorch's own layers."""
    for layer in list(network.modules()):
        if is_normed := parametrize.is_parametrized(layer):
            parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
        for kind in (nn.Conv2d, nn.ConvTranspose2d):
            layer.__class__ = kind if isinstance(layer, kind) else type(layer)
        layer.to(memory_format=torch.contiguous_format)
        if is_normed:
            parametrizations.spectral_norm(layer)
        if type(layer) in _FORWARDS:
            layer.forward = partial(_FORWARDS[type(layer)], layer)
        for name, part in layer.named_children():
            if isinstance(part, nn.GroupNorm) and part.num_groups == part.num_channels:
                setattr(layer, name, nn.InstanceNorm2d(part.num_groups))
    return network


def _non_local(block: NonLocal, x: Tensor, *_: object) -> Tensor:
    key, value = (F.max_pool2d(layer(x), 2).flatten(2) for layer in (block.key, block.value))
    weights = torch.bmm(block.query(x).flatten(2).mT, key).softmax(2)
    return x + block.gate * block.out(torch.bmm(value, weights.mT).unflatten(2, x.shape[2:]))


def _up_block(block: nn.Module, x: Tensor, style: Tensor) -> Tensor:
    h, x = x, x[:, : block.outputs]
    for index, (norm, conv) in enumerate(zip(block.norms, block.convs, strict=True)):
        scale, shift = (own[index](style)[:, :, None, None] for own in (block.scales, block.shifts))
        h = F.leaky_relu(norm(h) * (1 + scale) + shift)
        if block.enlarges and index == 1:
            h, x = F.interpolate(h, scale_factor=2.0), F.interpolate(x, scale_factor=2.0)
        h = conv(h)
    return h + x


def _deep_generator(network: biggan.DeepGenerator, noise: Tensor, condition: Condition) -> Tensor:
    x, style = network.stem(noise).unflatten(1, (-1, 4, 4)), torch.cat([noise, condition.vector], 1)
    for block in network.blocks:
        x = block(x, style)
    return network.out(F.leaky_relu(network.norm(x))).tanh()


_FORWARDS = {
    ChannelsLast: nn.Sequential.forward,
    GroupNorm: nn.GroupNorm.forward,
    NonLocal: _non_local,
    biggan._UpBlock: _up_block,
    biggan.DeepGenerator: _deep_generator,
}


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor, clip: float | None = None) -> Tensor:
    optimizer.zero_grad()
    loss.backward()
    if clip:
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], clip)
    optimizer.step()
    return loss.detach()


def unet(recipe: nn.Module, batch: dict[str, Tensor]) -> Step:
    """diffusers' own network and noise schedule."""
    from diffusers import DDPMScheduler

    images, process = batch["image"], DDPMScheduler()
    network = as_unet(recipe.model).to(images.device).train()
    optimizer = torch.optim.Adam(network.parameters(), 2e-4)

    def step() -> Tensor:
        noise = torch.randn_like(images)
        times = torch.randint(1000, (len(images),), device=images.device)
        output = network(process.add_noise(images, noise, times), times).sample
        return _descend(optimizer, F.mse_loss(output, noise), clip=1.0)

    return step


def vqvae(recipe: nn.Module, batch: dict[str, Tensor]) -> Step:
    """A codebook that measures all distances, and counts with one-hot vectors."""
    model, images = plainly(recipe.model), batch["image"]
    optimizer, losses = torch.optim.Adam(model.parameters(), 1e-4), []
    state = [(torch.ones_like(q.counts), q.vectors.clone()) for q in model.quantizers]

    def quantize(features: list[Tensor], level: int, above: list[Tensor]) -> Tensor:
        x = model.projections[level](torch.cat([features[level], *above], 1)).permute(0, 2, 3, 1)
        book, (counts, sums) = model.quantizers[level].vectors, state[level]
        flat = x.detach().flatten(0, 2)
        tokens = (flat.square().sum(1, True) - 2 * flat @ book.T + book.square().sum(1)).argmin(1)
        codes, chosen = book[tokens].view(x.shape), F.one_hot(tokens, len(book)).float()
        counts.lerp_(chosen.sum(0), 0.01)
        book.copy_(sums.lerp_(chosen.T @ flat, 0.01) / (counts[:, None] + 1e-5))
        losses.append(0.25 * F.mse_loss(x, codes))
        return (x + (codes - x).detach()).permute(0, 3, 1, 2).contiguous()

    def step() -> Tensor:
        x, features, losses[:] = images, [], []
        for encoder in model.encoders:
            features.append(x := encoder(x))
        output = model.decoders[0](model._descend(partial(quantize, features)))
        return _descend(optimizer, F.mse_loss(output, images) + sum(losses))

    return step


def cyclegan(recipe: nn.Module, batch: dict[str, Tensor]) -> Step:
    """Six passes of the generators, and each discriminator once for each batch."""
    plainly(recipe)
    g, f, critics = recipe.model.a_to_b, recipe.model.b_to_a, recipe.discriminators
    a, b = batch["a"], batch["b"]
    generating, judging = (
        torch.optim.Adam(part.parameters(), 2e-4, (0.5, 0.999)) for part in (recipe.model, critics)
    )

    def squared(domain: str, images: Tensor, target: float) -> Tensor:
        return (critics[domain](images, Condition()) - target).square().mean()

    def step() -> Tensor:
        fake_a, fake_b = f(b), g(a)
        critics.requires_grad_(False)
        loss = squared("a", fake_a, 1) + squared("b", fake_b, 1)
        loss = loss + 10 * (F.l1_loss(f(fake_b), a) + F.l1_loss(g(fake_a), b))
        loss = _descend(generating, loss + 5 * (F.l1_loss(f(a), a) + F.l1_loss(g(b), b)))
        critics.requires_grad_(True)
        sides = ("a", a, fake_a.detach()), ("b", b, fake_b.detach())
        _descend(judging, sum(squared(d, real, 1) + squared(d, x, 0) for d, real, x in sides) / 2)
        return loss

    return step


def biggan_deep(recipe: nn.Module, batch: dict[str, Tensor]) -> Step:
    """Fresh fakes for each update, and an average that goes through the state dict."""
    plainly(recipe)
    generator, critic, images = recipe.model.network, recipe.discriminator, batch["image"]
    average = copy.deepcopy(generator.state_dict())
    condition = Condition(batch["text"]["sentence"])
    generating = torch.optim.Adam(generator.parameters(), 1e-4, (0.0, 0.999))
    judging = torch.optim.Adam(critic.parameters(), 4e-4, (0.0, 0.999))

    def fakes() -> Tensor:
        return generator(torch.randn(len(images), 128, device=images.device), condition)

    def step() -> Tensor:
        critic.requires_grad_(False)
        loss = _descend(generating, -critic(fakes(), condition).mean())
        critic.requires_grad_(True)
        with torch.no_grad():
            drawn = fakes()
            for key, value in generator.state_dict().items():
                average[key].copy_(0.999 * average[key] + 0.001 * value)
        hinges = F.relu(1 - critic(images, condition)), F.relu(1 + critic(drawn, condition))
        _descend(judging, sum(hinge.mean() for hinge in hinges))
        return loss

    return step


def dvae(recipe: nn.Module, batch: dict[str, Tensor]) -> Step:
    """`gumbel_softmax` over a channel axis. The KL term, whose weight is 0, is not computed."""
    model, images = plainly(recipe.model), (batch["image"] + 1) / 2
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def step() -> Tensor:
        head = model.head
        logits = F.conv2d(model.encoder(images), head.weight[:, :, None, None], head.bias)
        shares = F.gumbel_softmax(logits, dim=1)
        mixed = torch.einsum("bkhw,kd->bdhw", shares, model.embedding.weight)
        return _descend(optimizer, F.mse_loss(model.decoder(mixed), images), clip=0.2)

    return step
