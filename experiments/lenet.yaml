# LeNet with dropout on a class-balanced set, CLAHE in 4×4 tiles. After jfoshea/SDC-TrafficSignClassifier.
#   tsr train experiment=lenet        scores and times: docs/results.md
defaults:
  - override /model: lenet
  - override /preprocessing: clahe4
  - override /balance: rotate

model:
  init: truncated_normal
trainer:
  max_epochs: 50
