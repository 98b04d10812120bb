# 256 pixels with the channels of FastGAN (Liu et al. 2021), and a critic on all four stages as in
# Projected GAN (Sauer et al. 2021). Needs a GPU.
recipe: gan
data: {size: 256, flip: true}
train: {minutes: 120, batch_size: 32}
model:
  network: {type: thin, widths: [1024, 512, 256, 128, 128, 64, 32], blocks: 1, thin: 2}
  noise_width: 256
critic: {stages: 4, width: 256, side: 256}
optimizers:
  generator: {lr: 2e-3}
  discriminator: {lr: 6e-4}
