defaults:
  - _self_
  - data: gtsrb
  - model: lenet
  - preprocessing: rgb
  - augmentation: none
  - balance: none
  - optimizer: adam
  - scheduler: none
  - stop: none
  - photos: none
  - hydra/runners
  - experiment: null

seed: 0
scaling: symmetric  # symmetric (-1..1), unit (0..1), standard (per image), log (standard, after a logarithm)
init_from: null  # a run or a model file to fine-tune

data:
  size: 32
  batch_size: 128
  val_share: null  # null: the data's own validation set, or else a tenth of the tracks. 0: train on everything
  fold: null  # validate on this one of `folds` parts, counted from 0
  folds: 5
  split_seed: 0
  seen_by: null  # a run whose training images are not held out. init_from=RUN sets it

trainer:
  max_epochs: 10
  keep: best  # best (by validation accuracy) or last
  label_smoothing: 0.0
  test: true  # false leaves the test set unscored
  # These change the bits of a result, so a run saves what `auto` chose.
  device: auto  # cpu, cuda
  threads: auto
  precision: auto  # fp32, bf16
  memory_format: auto  # channels_last, contiguous
