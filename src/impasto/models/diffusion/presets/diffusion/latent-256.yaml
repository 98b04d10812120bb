# 256 pixels on the 32x32x4 latents of LDM-8 (Rombach et al. 2022), with a U-Net of its widths for
# LSUN Churches. The run trains the autoencoder first. Needs a GPU.
recipe: diffusion
condition: none
data: {size: 256, flip: true}
train: {minutes: 1440, batch_size: 96}
autoencoder:
  model:
    network: {type: smooth, width: 512, finest: 64, blocks: 3}
    rate: 8
    latent_width: 4
    sketch: false
model:
  network:
    type: unet
    width: 192
    multipliers: [1, 2, 2, 4, 4]
    blocks: 2
    patch: 1
    skips: block
    attention_levels: [1, 2, 3]
    heads: 8
    groups: 32
    dropout: 0.1
  process: {type: flow, prediction: v, shift: 2}
  augmentation: 0.5
optimizers:
  main: {type: muon, lr: 4e-4, momentum: 0.95, schedule: {type: linear, warmup_steps: 500}}
ema: {decay: 0.9999}
