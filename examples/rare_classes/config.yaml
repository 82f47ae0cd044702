# Do focal loss, class weights or mixup beat balancing by rotation for rare classes? The answer is in docs/results.md.
#   tsr train -m -cd examples/rare_classes 'remedy=glob(*)' seed=0,1,2 && tsr report latest
defaults:
  - preprocessing: clahe4
  - callbacks: ema
  - _self_
  - remedy: none

trainer:
  max_epochs: 20
  monitor: val_f1
  gradient_clip_val: 1.0
  threads: 1
