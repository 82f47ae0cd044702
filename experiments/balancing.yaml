# Does filling small classes with rotated copies help?
#   tsr train experiment=balancing && tsr report latest        answers: docs/results.md
defaults:
  - override /model: lenet
  - override /preprocessing: clahe4

trainer:
  max_epochs: 15
hydra:
  sweeper:
    params:
      balance: none,rotate
      seed: 0,1,2,3
