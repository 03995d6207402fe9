# Keller Jordan's recipe for CIFAR-10, published at 94.0% in 2.6 s on an A100.
#
# The recipe sums the loss over a batch, and optbench takes the mean, so its rates for SGD are
# multiplied by 2,000 here. docs/workloads.md lists what else differs. Add your own optimizer
# as another entry. It is meant for a GPU.
name: airbench
workload:
  model: airbench
  dataset: {name: cifar10, validation: 0, shift: 2}
  batch_size: 2000
  epochs: 8
  eval_every: 200
  label_smoothing: 0.2
  precision: bf16
optimizers:
  - name: muon
    lr: 0.24
    momentum: 0.6
    weight_decay: 0
    ns_steps: 3
    adjust_lr_fn: original
    renormalize: true
    schedule: linear
    groups:
      bias: &biases {name: nesterov, lr: 106, momentum: 0.85, weight_decay: 3.774e-5}
      norm: *biases
      head: {name: nesterov, lr: 1340, momentum: 0.85, weight_decay: 2.985e-6}
seeds: 5
