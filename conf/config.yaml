defaults:
  - _self_
  - data: gtsrb
  - model: lenet
  - preprocessing: rgb
  - augmentation: none
  - balance: none
  - mix: none
  - loss: cross_entropy
  - optimizer: adam
  - scheduler: none
  - stop: none
  - metrics: none
  - callbacks: none
  - logger: none
  - photos: none
  - detection: none
  - hydra/runners
  - experiment: null

seed: 0
scaling: symmetric  # symmetric (-1..1), unit (0..1), standard (per image), log (standard, after a logarithm)
init_from: null  # what to fine-tune: a run, a model file, or `shipped` for the model that comes with tsr

data:
  size: 32
  batch_size: 128
  val_share: null  # null: the data's own validation set, or else a tenth of the tracks. 0: train on everything
  fold: null  # validate on this one of `folds` parts, counted from 0
  folds: 5
  split_seed: 0
  fraction: 1.0  # train on this share of each class's tracks
  classes: null  # only these classes, by id or name: [13, 14] or [stop, yield]
  scenes: false  # whole scenes with their boxes, for detection, in place of single signs
  seen_by: null  # a run whose training images are not held out. init_from=RUN sets it

trainer:
  max_epochs: 10
  extended_after: []  # the max_epochs that the run had before. tsr extend sets it
  monitor: val_acc  # what keeps, stops, prunes and ranks: val_acc, val_f1, val_loss, or val_NAME for a NAME in `metrics`
  monitor_mode: null  # max or min, for a metric that does not say whether higher is better
  keep: best  # best (by the monitor) or last
  label_smoothing: 0.0
  test: true  # false leaves the test set unscored
  # As in Lightning's Trainer.
  gradient_clip_val: null
  gradient_clip_algorithm: norm  # or value
  accumulate_grad_batches: 1
  limit_train_batches: null  # a number of batches, or a share of them
  limit_val_batches: null
  log_every_n_steps: 50
  profiler: null  # simple, advanced, pytorch
  # These change the bits of a result, so a run saves what `auto` chose.
  device: auto  # cpu, cuda, cuda:N, mps
  threads: auto
  precision: auto  # fp32, bf16
  memory_format: auto  # channels_last, contiguous
  kernels: fast  # plain: stock torch layers only
