# optbench run encoder.yaml --plugin encoder.py
name: reviews
workload: {problem: reviews, batch_size: 16, epochs: 6}
optimizers:
  - name: adamw
    lr: 1e-3
    no_decay: [bias, norm]
    groups: {head: {lr: 1e-2}}
seeds: 1
