# A small model that `impasto export --format diffusers` can write. It trains on a laptop.
# For larger pictures, raise data.size, and add a multiplier for each doubling.
recipe: diffusion
condition: none
data: {size: 32}
model:
  network:
    type: unet
    multipliers: [1, 2, 2]
    patch: 1
    skips: block
    attention: plain
    attention_levels: []
    heads: 1
  process: {type: ddpm, schedule: cosine, prediction: v}
  sampling: {sampler: ddim, steps: 50}
