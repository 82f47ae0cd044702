# Fine-tune the shipped model on your own signs. It is meant for 10 images a class up to 20,000 in all.
#   tsr train experiment=finetune data.root=my-signs       scores and times: docs/finetuning.md
defaults:
  - override /data: folder
  - override /model: signnet
  - override /augmentation: wide
  - override /balance: repeat
  - override /callbacks: ema
  - override /optimizer: muon
  - override /scheduler: linear

init_from: shipped
data:
  batch_size: 64
model:
  freeze: 1
balance:
  at_least: 5000
optimizer:
  lr: 0.01
  adam_lr: 0.005
trainer:
  max_epochs: 9
  keep: last
  label_smoothing: 0.3
