# The PixelSNAIL priors of vvvm23, for a tokenizer like vqvae/cifar10.
recipe: prior
train: {epochs: 100, batch_size: 512, micro_batch_size: 128}
model:
  network:
    type: pixelsnail
    width: 256
    inner_width: 256
    blocks: 4
    gated_blocks: 4
    kernel: 5
    attention: true
    heads: 8
    vocabulary: table
    head_blocks: 0
    dropout: 0.1
  context: {blocks: 3, width: 256, small_blocks: 3}
  sampling: {temperature: 1.0}
optimizers:
  main: {type: adam, lr: 3e-4, clip_norm: null, schedule: {type: constant, warmup_steps: 0}}
ema: {decay: 0}
