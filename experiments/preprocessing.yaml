# Do gray or HSV differ from RGB? Does equalisation help, and CLAHE more, and in which tiles?
#   tsr train experiment=preprocessing && tsr report latest        answers: docs/results.md
defaults:
  - override /model: lenet

trainer:
  max_epochs: 15
hydra:
  sweeper:
    params:
      seed: 0,1,2,3
      preprocessing: rgb,gray,hsv,equalize,clahe4,clahe8
