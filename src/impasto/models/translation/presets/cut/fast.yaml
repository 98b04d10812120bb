# FastCUT, of Park et al. 2020, at 256 px. Needs a GPU.
recipe: cut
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
    antialias: true
    dropout: 0
critic: null
discriminator: {type: patch, width: 64, layers: 3, norm: instance, antialias: true}
loss: lsgan
weights: {adversarial: 1, discriminator: 0.5, contrast: 10, identity: 0}
contrast: {places: 256, width: 256, temperature: 0.07, mirror: true}
pool: 0
augment: []
initialization: xavier_small
optimizers:
  generator: &adam
    {type: adam, lr: 2e-4, betas: [0.5, 0.999], schedule: {type: linear, warmup_steps: 0, hold: 0.75, final: 0}}
  discriminator: *adam
ema: {decay: 0}
