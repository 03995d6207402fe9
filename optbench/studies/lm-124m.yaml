# The Muon baseline of modded-nanogpt's optimizer track: 124M parameters on FineWeb.
#
# Published result: a validation loss of 3.28 in 3,250 steps, in about 65 minutes of one H100.
# This study has not been run with optbench. It downloads 3.8 GB. The track sums the loss over a
# batch's 524,288 tokens, and optbench takes the mean, so AdamW's eps of 1e-10 is divided by that.
name: lm-124m
workload:
  model: {name: lm, size: 124m}
  dataset: {name: fineweb, context: 1024}
  batch_size: 512
  micro_batch: 32
  steps: 3250
  eval_every: 125
  precision: bf16
  target: {val_loss: 3.28}
optimizers:
  - name: muon
    lr: 0.025
    weight_decay: 0.05
    momentum: 0.95
    ns_steps: 12
    ns_coefficients: [2, -1.5, 0.5]
    adjust_lr_fn: original
    schedule: {name: wsd, decay_fraction: 0.7}
    groups:
      embedding: &adamw {name: adamw, lr: 0.7, betas: [0.8, 0.95], eps: 1.9e-16, weight_decay: 0.001}
      head: {<<: *adamw, lr: 0.004}
      bias: {<<: *adamw, lr: 0.015}
      norm: {<<: *adamw, lr: 0.015}
seeds: 1
