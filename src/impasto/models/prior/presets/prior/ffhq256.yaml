# The PixelSNAIL priors of vvvm23, for a tokenizer like vqvae/ffhq256.
recipe: prior
train: {epochs: 100, batch_size: 128, micro_batch_size: 16}
model:
  network:
    type: pixelsnail
    width: 512
    inner_width: 1024
    blocks: 4
    gated_blocks: 4
    kernel: 5
    attention: false
    heads: 8
    vocabulary: table
    head_blocks: 0
    dropout: 0.1
  context: {blocks: 20, width: 512, small_blocks: 3}
  levels:
    1: {network: {inner_width: 2048, attention: true, head_blocks: 20}}
  sampling: {temperature: 1.0}
optimizers:
  main: {type: adam, lr: 3e-4, clip_norm: null, schedule: {type: constant, warmup_steps: 0}}
ema: {decay: 0}
