# 1024 pixels with the channels and the batch of FastGAN (Liu et al. 2021). The backbone sees 256
# pixels, and the head on the pixels judges the rest. Needs a GPU.
recipe: gan
data: {size: 1024, flip: true}
train: {minutes: 720, batch_size: 8}
model:
  network: {type: thin, widths: [1024, 512, 256, 128, 128, 64, 32, 16, 8], blocks: 1, thin: 4}
  noise_width: 256
critic: {stages: 4, width: 256, side: 256}
optimizers:
  generator: {lr: 1e-3}
  discriminator: {lr: 3e-4}
