# Put your images beside image_folder.py, then: optbench run image_folder.yaml --plugin image_folder.py
name: my-images
workload: {problem: image_folder, batch_size: 32, epochs: 3}
optimizers: [{name: adamw, lr: 0.01}, {name: muon, lr: 0.01}]
seeds: 2
