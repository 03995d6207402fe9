# optbench run pinn.yaml --plugin pinn.py
name: poisson
workload: {problem: poisson, batch_size: full, steps: 30}
optimizers:
  - {name: lbfgs, max_iter: 5, line_search_fn: strong_wolfe}
  - {name: adam, lr: 0.03}
  - two_way_backtracking
seeds: 3
