# Find and name the signs in whole scenes, starting from the shipped model.
#   tsr train experiment=detection data=boxes data.root=my-scenes       scores and times: docs/detection.md
defaults:
  - override /data: gtsdb
  - override /model: signnet
  - override /detection: scenes
  - override /optimizer: muon
  - override /scheduler: linear

init_from: shipped
data:
  scenes: true
  batch_size: 64
optimizer:
  lr: 0.005
  adam_lr: 0.003
trainer:
  max_epochs: 4
  monitor: val_map50
