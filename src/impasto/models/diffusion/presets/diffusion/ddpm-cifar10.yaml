# The CIFAR-10 training settings of Ho et al. 2020, on our U-Net at their size. Needs a GPU.
recipe: diffusion
condition: none
tokenizer: null
data: {size: 32, flip: true}
train: {steps: 800000, batch_size: 128, micro_batch_size: null}
model:
  network:
    type: unet
    width: 128
    multipliers: [1, 2, 2, 2]
    blocks: 2
    patch: 1
    skips: block
    attention: plain
    attention_levels: [1]
    heads: 1
    groups: 32
    modulation: add
    dropout: 0.1
  process: {type: ddpm, schedule: linear, prediction: eps}
  sampling: {sampler: ddpm, steps: 1000}
optimizers:
  main:
    type: adam
    lr: 2e-4
    schedule: {type: constant, warmup_steps: 5000}
    clip_norm: 1.0
ema: {decay: 0.9999, warmup: false}
