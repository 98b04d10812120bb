# The U-Net of Isola et al. 2017 with L1 alone, and no discriminator, at 256 px. Needs a GPU.
recipe: pix2pix
data: {size: 256, margin: 30, fit: stretch, flip: true, normalize: bounded}
train: {epochs: 200, batch_size: 1, micro_batch_size: 1}
model:
  network:
    type: unet
    widths: [64, 128, 256, 512, 512, 512, 512, 512]
    blocks: 0
    norm: batch
    dropout: 0.5
    skip: false
weights: {adversarial: 0, l1: 100, l2: 0}
initialization: normal
optimizers:
  generator:
    {type: adam, lr: 2e-4, betas: [0.5, 0.999], schedule: {type: linear, warmup_steps: 0, hold: 0.5, final: 0}}
ema: {decay: 0}
