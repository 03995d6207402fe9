# Six optimizers on a small language model. Put a long text beside this file, as novels.txt.
name: novels
workload:
  model: {name: lm, size: 1m}
  dataset: {file: novels.txt, vocabulary: 2048, context: 128, validation_size: 128, test_size: 0}
  batch_size: 16
  tokens: 2e5
  eval_every: 25
optimizers:
  - {name: adamw, lr: 0.006, betas: [0.9, 0.95], schedule: &wsd {name: wsd, decay_fraction: 0.5}}
  - {name: muon, lr: 0.006, weight_decay: 0.01, adamw_betas: [0.9, 0.95], schedule: *wsd}
  - {name: soap, lr: 0.006, schedule: *wsd}
  - {name: autosgm, lr: 0.006, schedule: *wsd}
  - {name: autosgm26, lr: 0.006, schedule: *wsd}
  - two_way_backtracking
seeds: 2
baseline: adamw
