# The `convex` study on two of LIBSVM's files. Put them beside this one, from
# https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary.html
name: libsvm
workload:
  - &full
    label: a9a, full batch
    model: {name: binary_logistic, bias: false}
    dataset: &a9a {file: a9a, format: libsvm, standardize: false, validation: 0, test_size: 0}
    l2: 1e-4
    precision: float64
    batch_size: full
    steps: 200
    eval_every: 5
    target: {suboptimality: 1e-3}
  - &batches {<<: *full, label: "a9a, batch 128", batch_size: 128, steps: 1000, eval_every: 50}
  - {<<: *full, label: "mushrooms, full batch", dataset: &mushrooms {<<: *a9a, file: mushrooms}}
  - {<<: *batches, label: "mushrooms, batch 128", dataset: *mushrooms}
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
seeds: 1
