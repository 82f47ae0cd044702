# Fine-tune the shipped model on your own signs. It is meant for 10 images a class up to 20,000 in all.
#   tsr train experiment=finetune data.root=my-signs       scores and times: docs/finetuning.md
defaults:
  - override /data: folder
  - override /augmentation: strong
  - override /balance: repeat
  - override /optimizer: muon
  - override /scheduler: linear

init_from: shipped
data:
  batch_size: 64
balance:
  at_least: 5000
optimizer:
  lr: 0.02
  adam_lr: 0.005
trainer:
  max_epochs: 8
  keep: last
  label_smoothing: 0.1
