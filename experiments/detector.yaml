# The detector that ships with tsr. It grows that of init_from, a run of experiment=photos, and keeps its classifier.
#   tsr train experiment=detector init_from=RUN data.root=GTSDB detection.paste.signs.root=GTSRB
# Scores and times: src/tsr/inference/shipped/README.md
defaults:
  - detection
  - _self_

data:
  batch_size: 256
detection:
  pretrained: stages
  classifier: keep
  unlabelled: 0.72  # that run's detector has seen no real scene, and less sure finds are mostly windows and lamps
  paste:
    signs:
      _target_: tsr.data.sources.gtsrb
      root: null  # null downloads the official archives
    stage:
      _target_: tsr.transforms.stage.Stage
    # Generated images, for each training image of `signs`.
    known: 0.3
    strangers: 0.4
    backgrounds: 0.1
    landscapes: 0  # drawn roads, for each of those backgrounds
    real: 0.3  # the share of tiles that get a sign
    drawn: 0.25  # images that are generated whole, for each tile
optimizer:
  lr: 0.02
  adam_lr: 0.005
trainer:
  max_epochs: 100
  keep: last
