# A deeper signnet on 48 px images that are cut to each sign's box, and fitted on training and validation together.
# It needs GTSRB at native size.
#   tsr train experiment=record       scores and times: docs/results.md
defaults:
  - override /model: signnet
  - override /preprocessing: clahe_rgb
  - override /augmentation: mirrored
  - override /mix: mixup
  - override /callbacks: ema
  - override /optimizer: muon
  - override /scheduler: linear

scaling: standard
data:
  size: 48
  crop: true
  batch_size: 128
  val_share: 0
model:
  widths: [32, 80, 160]
  depths: [2, 3, 3]
callbacks:
  ema:
    decay: 0.997
optimizer:
  lr: 0.02
  adam_lr: 0.005
trainer:
  max_epochs: 10
  keep: last
  label_smoothing: 0.3
