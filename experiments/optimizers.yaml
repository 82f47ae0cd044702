# Would another optimizer or learning rate need fewer epochs?
#   tsr train experiment=optimizers && tsr report latest        answers: docs/results.md
defaults:
  - override /model: lenet
  - override /preprocessing: clahe4

trainer:
  max_epochs: 8
hydra:
  sweeper:
    params:
      optimizer: adam,rmsprop,sgd
      optimizer.lr: 0.001,0.003,0.03
      seed: 0,1,2
