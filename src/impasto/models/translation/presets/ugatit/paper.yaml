# U-GAT-IT of Kim et al. 2020, at 256 px. Needs a GPU.
recipe: ugatit
data: {size: 256, margin: 30, fit: stretch, flip: true}
train: {steps: 1000000, batch_size: 1, micro_batch_size: 1}
model:
  network:
    type: ugatit
    width: 64
    halvings: 2
    blocks: 4
    patch: 1
    padding: reflect
    skip: false
    light: false
critic: null
discriminator: {type: attention, width: 64, layers: 3, padding: reflect}
global_discriminator: {type: attention, width: 64, layers: 5, padding: reflect}
loss: lsgan
weights: {adversarial: 1, discriminator: 1, cycle: 10, identity: 10, attention: 1000}
pool: 0
augment: []
initialization: default
optimizers:
  generator: &adam
    {type: adam, lr: 1e-4, betas: [0.5, 0.999], weight_decay: 1e-4,
     schedule: {type: linear, warmup_steps: 0, hold: 0.5, final: 0}}
  discriminator: *adam
ema: {decay: 0}
