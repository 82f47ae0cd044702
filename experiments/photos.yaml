# The classifier that ships with tsr, which calls an out-of-class sign unknown, and a detector for close-ups.
# It needs GTSRB at native size.
#   tsr train experiment=photos       scores and times: src/tsr/inference/shipped/README.md
defaults:
  - override /model: signnet
  - override /augmentation: strong
  - override /optimizer: muon
  - override /scheduler: linear
  - override /photos: scenes

scaling: log
data:
  size: 48
  crop: true
  batch_size: 256
  val_share: 0.05
model:
  widths: [40, 80, 152]
  head: max
augmentation:
  batch:
    affine: null  # the stage tilts the signs
optimizer:
  lr: 0.02
  adam_lr: 0.005
trainer:
  max_epochs: 30
  keep: last
  label_smoothing: 0.1
