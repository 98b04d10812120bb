# 1024 pixels on the 64x64x16 latents of LDM's f=16 autoencoder (Rombach et al. 2022), with a U-Net
# of LDM-4's widths. The run trains the autoencoder first. Needs several GPUs, or days on one.
recipe: diffusion
condition: none
data: {size: 1024, flip: true}
train: {minutes: 4320, batch_size: 48}
autoencoder:
  model:
    network: {type: smooth, width: 512, finest: 32, blocks: 3}
    rate: 16
    latent_width: 16
    sketch: false
model:
  network:
    type: unet
    width: 224
    multipliers: [1, 2, 3, 4]
    blocks: 2
    patch: 1
    skips: block
    attention_levels: [2, 3]
    heads: 8
    head_width: 32
    groups: 32
    dropout: 0.1
  process: {type: flow, prediction: v, shift: 2.8}
  augmentation: 0.5
optimizers:
  main: {type: muon, lr: 4e-4, momentum: 0.95, schedule: {type: linear, warmup_steps: 500}}
ema: {decay: 0.9999}
