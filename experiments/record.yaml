# A wider signnet on 48 px images, fitted on training and validation together. It needs GTSRB at native size.
#   tsr train experiment=record       scores and times: docs/results.md
defaults:
  - override /model: signnet
  - override /preprocessing: clahe_rgb
  - override /augmentation: strong
  - override /optimizer: muon
  - override /scheduler: linear

scaling: standard
data:
  size: 48
  batch_size: 64
  val_share: 0
model:
  widths: [32, 64, 128]
  head: max
optimizer:
  lr: 0.02
  adam_lr: 0.005
trainer:
  max_epochs: 10
  keep: last
  label_smoothing: 0.1
