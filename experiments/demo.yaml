# A small sweep on drawn signs, which needs no download.
#   tsr train experiment=demo
defaults:
  - override /data: synthetic

data:
  batch_size: 32
trainer:
  max_epochs: 10
hydra:
  sweeper:
    params:
      model: gray_net,lenet
      preprocessing: rgb,gray,clahe4
