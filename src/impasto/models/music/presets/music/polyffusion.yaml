# Polyffusion (Min et al. 2023): eight bars, by chords through cross-attention. Needs a GPU.
recipe: music
condition: chords
data: {parts: none, metre: 4/4, bars: 8, pitches: [0, 127], transpose: 6}
train: {epochs: 100, batch_size: 16, micro_batch_size: 16}
model:
  network:
    type: unet
    width: 64
    multipliers: [1, 2, 4, 4]
    blocks: 2
    skips: block
    attention: transformer
    attention_levels: [2, 3]
    heads: 4
    groups: 32
    modulation: add
    zero_init: false
  process: {type: ddpm, schedule: scaled_linear, prediction: eps, betas: [0.00085, 0.012]}
  output: plain
  conditioner: {form: attention, dropout: 0.2, chords: {width: 512, code_width: 512}}
  sampling: {sampler: ddim, steps: 50, guidance: 1}
optimizers:
  main: {type: adam, lr: 5e-5, clip_norm: 10, schedule: {type: constant, warmup_steps: 0}}
  encoders: {type: adam, lr: 1e-3, schedule: {type: cosine}}
ema: {decay: 0}
