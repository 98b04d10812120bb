# MUNIT, of Huang et al. 2018, at 256 px. Needs a GPU.
recipe: munit
data: {size: 256, margin: 0, fit: crop, flip: true}
train: {steps: 1000000, batch_size: 1, micro_batch_size: 1}
model:
  network:
    type: munit
    width: 64
    halvings: 2
    blocks: 4
    patch: 1
    padding: reflect
    skip: false
    style_halvings: 4
    mlp_width: 256
    kernel: 5
  style_width: 8
critic: null
discriminator: {type: multiscale, width: 64, layers: 4, scales: 3, padding: reflect}
loss: lsgan
weights: {adversarial: 1, discriminator: 1, identity: 10, content: 1, style: 1, cycle: 0}
pool: 0
augment: []
initialization: kaiming_normal
discriminator_initialization: normal
optimizers:
  generator: &adam
    {type: adam, lr: 1e-4, betas: [0.5, 0.999], weight_decay: 1e-4,
     schedule: {type: step, warmup_steps: 0, every: 100000, factor: 0.5}}
  discriminator: *adam
ema: {decay: 0}
