# The VQ-VAE-2 of vvvm23 for FFHQ at 256 px.
recipe: vqvae
data: {size: 256, channels: 3}
train: {epochs: 100, batch_size: 128, micro_batch_size: 128}
model:
  network: {type: rezero, width: 128, residual_width: 32, blocks: 2, narrow_decoder: true}
  rates: [4, 2]
  quantizer: {type: ema, codes: 512, width: 64, decay: 0.99}
  pixels: signed
commitment: 0.25
crop: null
optimizers:
  main: {type: adam, lr: 1e-4, clip_norm: null, schedule: {type: constant, warmup_steps: 0}}
ema: {decay: 0}
validation: {max_items: 8192}
