# Armijo's four variants against SLS, SPS, PoNoS and L-BFGS, on logistic regression.
#
# Nothing is tuned, since a line search is meant to need no tuning. A search's trials cost passes,
# so read each ranking's passes to the target, and plot `suboptimality` against `passes`.
name: convex
workload:
  - &full
    label: full batch
    model: {name: binary_logistic, bias: false}
    dataset: {name: breast_cancer, validation: 0, test_size: 0}
    l2: [1e-2, 1e-4]
    precision: float64
    batch_size: full
    steps: 500
    eval_every: 5
    target: {suboptimality: 1e-8}
  - <<: *full
    label: batch 32
    batch_size: 32
    eval_every: 25
    target: {suboptimality: 1e-2}
optimizers:
  - backtracking
  - two_way_backtracking
  - unbounded_backtracking
  - uncapped_backtracking
  - sls
  - sps
  - ponos
  - {name: lbfgs, max_iter: 1, line_search_fn: strong_wolfe, tolerance_grad: 0, tolerance_change: 0}
metric: suboptimality
baseline: sls
seeds: 3
