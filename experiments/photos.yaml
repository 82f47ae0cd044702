# The model that ships with tsr: it finds the sign in a photo, and knows a stranger. It needs GTSRB at native size.
#   tsr train experiment=photos       scores and times: docs/photos.md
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
  batch_size: 96
  val_share: 0.05
model:
  widths: [24, 64, 128]
augmentation:
  batch:
    affine: null  # the stage tilts the signs
optimizer:
  lr: 0.025
  adam_lr: 0.008
trainer:
  max_epochs: 6
  keep: last
  label_smoothing: 0.1
