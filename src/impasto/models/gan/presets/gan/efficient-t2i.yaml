# The text-to-image BigGAN-deep of Souza, Wehrmann and Ruiz 2020, for birds or flowers. Needs a GPU.
recipe: gan
condition: text
text: {interpolation: true}
data: {size: 256, margin: 48, channels: 3, flip: true}
train: {epochs: 600, batch_size: 8, micro_batch_size: 8}
model:
  network: {type: biggan_deep, width: 96, norm: batch}
  noise_width: 128
  noise: normal
  conditioner: {width: raw}
critic: null
discriminator: {type: biggan_deep, width: 96}
initialization: orthogonal
loss: hingegan
mismatch: 0
d_steps: 1
reuse_fakes: false
r1: {weight: 0}
augment: []
optimizers:
  generator: {type: adam, lr: 1e-4, betas: [0.0, 0.999], schedule: {type: constant, warmup_steps: 0}}
  discriminator: {type: adam, lr: 4e-4, betas: [0.0, 0.999], schedule: {type: constant, warmup_steps: 0}}
ema: {decay: 0.999, warmup: false}
