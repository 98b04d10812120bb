# A small model that `impasto export --format diffusers` can write. It trains on a laptop.
# For larger pictures, raise data.size, and add a multiplier for each doubling.
recipe: diffusion
condition: none
tokenizer: null
data: {size: 32}
train: {batch_size: 16}
model:
  network:
    type: unet
    width: 32
    multipliers: [1, 2, 2]
    blocks: 1
    patch: 1
    skips: block
    attention: plain
    attention_levels: []
    heads: 1
    groups: 8
    dropout: 0.0
  process: {type: ddpm, schedule: cosine, prediction: v}
  sampling: {sampler: ddim, steps: 50}
optimizers:
  main: {type: muon, lr: 5e-3, momentum: 0.9, schedule: {type: linear, warmup_steps: 40}}
ema: {decay: 0.999}
