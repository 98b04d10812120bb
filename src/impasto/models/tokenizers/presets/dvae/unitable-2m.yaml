# UniTable's table tokenizer for two million images: 16,384 codes. Needs a GPU.
recipe: dvae
data: {size: 224, channels: 3, fit: stretch}
train: {steps: 118000, batch_size: 48, micro_batch_size: 16}
model:
  network: {type: unitable, width: 512}
  rate: 8
  codes: 16384
  code_width: 512
  logits: linear
  pixels: unit
temperature: {start: 1.0, rate: 2e-4, floor: 1e-3}
straight_through: false
loss: mse
kl_weight: 0
balance: 0
crop: null
optimizers:
  main:
    type: adamw
    lr: 1e-4
    betas: [0.9, 0.999]
    weight_decay: 1e-4
    clip_norm: 0.2
    schedule: {type: cosine, warmup_steps: 0, final: 5e-7}
ema: {decay: 0}
validation: {max_items: 8192}
