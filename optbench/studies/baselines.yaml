# Every built-in optimizer, equally tuned, on three small workloads that need no download.
#
# Each entry gets the same number of trials over its default range, which is four decades wide.
# Its best three race, and the winner is then trained on fresh seeds.
name: baselines
workload:
  - {model: mlp, dataset: digits, batch_size: 64, epochs: 20}
  - {model: {name: autoencoder, hidden: [32, 8]}, dataset: digits, batch_size: 64, epochs: 20}
  - {model: linear, dataset: diabetes, batch_size: full, epochs: 100}
optimizers:
  - autosgm
  - autosgm26
  - sgd
  - heavy_ball
  - nesterov
  - adam
  - adamw
  - backtracking
  - two_way_backtracking
  - unbounded_backtracking
  - uncapped_backtracking
  - sls
  - sps
  - ponos
  - mbt
  - rmsprop
  - adagrad
  - adadelta
  - nadam
  - radam
  - adafactor
  - lbfgs
  - muon
  # The rest come with the `baselines` extra.
  - schedulefree_sgd
  - schedulefree_adamw
  - prodigy
  - dadapt_adam
  - dog
  - momo
  - momo_adam
  - lion
  - ademamix
  - mars
  - sam
  - adahessian
  - soap
  - shampoo
  - normuon
  - kron
  - scion
tune: {budget: 8}
seeds: 5
baseline: adam
