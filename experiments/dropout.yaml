# Does dropout help?
#   tsr train experiment=dropout && tsr report latest        answers: docs/results.md
defaults:
  - override /model: lenet
  - override /preprocessing: clahe4

trainer:
  max_epochs: 15
hydra:
  sweeper:
    params:
      model.dropout: 0.0,0.2,0.5
      seed: 0,1,2
