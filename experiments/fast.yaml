# Better than people, in less time than plain LeNet's ten epochs.
#   tsr train experiment=fast         scores and times: docs/results.md
defaults:
  - override /model: signnet
  - override /augmentation: batched
  - override /optimizer: muon
  - override /scheduler: linear

scaling: log
data:
  batch_size: 96
trainer:
  max_epochs: 4
  keep: last
  label_smoothing: 0.1
