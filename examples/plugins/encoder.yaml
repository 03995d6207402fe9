# optbench run encoder.yaml --plugin encoder.py
name: reviews
workload: {problem: reviews, batch_size: 16, epochs: 4}
optimizers:
  - name: adamw
    lr: 2e-4
    no_decay: [bias, norm]
    groups: {head: {lr: 1e-2}}
seeds: 1
