# FGG (Zhu et al. 2025): four bars of accompaniment, for chords and a melody. Needs a GPU.
recipe: music
condition: chords+rhythm+melody
data: {parts: none, metre: 4/4, bars: 4, pitches: [33, 96], transpose: 6}
train: {epochs: 3, batch_size: 16, micro_batch_size: 16}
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
  conditioner: {form: fgg, dropout: 0.5}
  sampling:
    sampler: ddim
    steps: 10
    times: [999, 845, 730, 587, 443, 310, 193, 116, 53, 13]
    guidance: 7.5
    rescale: 0.7
optimizers:
  main: {type: adam, lr: 5e-5, clip_norm: 10, schedule: {type: constant, warmup_steps: 0}}
ema: {decay: 0}
