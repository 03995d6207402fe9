# optbench run vae.yaml --plugin vae.py
name: vae
workload: {problem: {name: vae, latent: 4}, batch_size: 64, epochs: 10, target: {val_elbo: -27}}
optimizers:
  - {name: adam, lr: [1e-3, 1e-2]}
  - {name: sgd, lr: [1e-4, 1e-3]}
metric: test_elbo
seeds: 3
