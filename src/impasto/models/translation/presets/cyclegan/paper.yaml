# The nine-block generators and PatchGANs of Zhu et al. 2017, at 256 px. Needs a GPU.
recipe: cyclegan
data: {size: 256, margin: 30, fit: stretch, flip: true}
train: {epochs: 200, batch_size: 1, micro_batch_size: 1}
model:
  network:
    type: resnet
    width: 64
    halvings: 2
    blocks: 9
    patch: 1
    padding: reflect
    skip: false
    antialias: false
    dropout: 0
critic: null
discriminator: {type: patch, width: 64, layers: 3, norm: instance, antialias: false}
loss: lsgan
weights: {adversarial: 1, discriminator: 0.5, cycle: 10, identity: 5}
pool: 50
augment: []
initialization: normal
optimizers:
  generator: &adam
    {type: adam, lr: 2e-4, betas: [0.5, 0.999], schedule: {type: linear, warmup_steps: 0, hold: 0.5, final: 0}}
  discriminator: *adam
ema: {decay: 0}
