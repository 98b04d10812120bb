# The VQ-VAE-2 of vvvm23 for MNIST.
recipe: vqvae
data: {size: 28, channels: 1}
train: {epochs: 100, batch_size: 32, micro_batch_size: 32}
model:
  network: {type: rezero, width: 128, residual_width: 32, blocks: 2, narrow_decoder: true}
  rates: [2, 2]
  quantizer: {type: ema, codes: 128, width: 32, decay: 0.99}
  pixels: unit
commitment: 0.25
crop: null
optimizers:
  main: {type: adam, lr: 1e-4, clip_norm: null, schedule: {type: constant, warmup_steps: 0}}
ema: {decay: 0}
validation: {max_items: 8192}
