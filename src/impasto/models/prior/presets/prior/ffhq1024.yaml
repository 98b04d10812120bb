# The PixelSNAIL priors of vvvm23, for a tokenizer like vqvae/ffhq1024.
recipe: prior
train: {epochs: 100, batch_size: 256, micro_batch_size: 8}
model:
  network:
    type: pixelsnail
    width: 512
    inner_width: 256
    blocks: 4
    gated_blocks: 2
    kernel: 5
    attention: false
    heads: 8
    vocabulary: table
    head_blocks: 0
    dropout: 0.2
  context: {blocks: 8, width: 256, small_blocks: 3}
  levels:
    1: {network: {blocks: 6, gated_blocks: 4, dropout: 0.3}}
    2: {network: {blocks: 5, gated_blocks: 4, inner_width: 512, attention: true, dropout: 0.4}}
  sampling: {temperature: 1.0}
optimizers:
  main: {type: adam, lr: 1e-4, clip_norm: null, schedule: {type: constant, warmup_steps: 0}}
ema: {decay: 0}
