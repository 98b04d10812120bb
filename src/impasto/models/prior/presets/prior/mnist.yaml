# The PixelSNAIL priors of vvvm23, for a tokenizer like vqvae/mnist.
recipe: prior
train: {epochs: 100, batch_size: 256, micro_batch_size: 256}
model:
  network:
    type: pixelsnail
    width: 64
    inner_width: 128
    blocks: 3
    gated_blocks: 4
    kernel: 5
    attention: true
    heads: 8
    vocabulary: table
    head_blocks: 0
    dropout: 0.1
  context: {blocks: 4, width: 128, small_blocks: 0}
  levels:
    1: {network: {head_blocks: 4}}
  sampling: {temperature: 1.0}
optimizers:
  main: {type: adam, lr: 1e-3, clip_norm: null, schedule: {type: constant, warmup_steps: 0}}
ema: {decay: 0}
