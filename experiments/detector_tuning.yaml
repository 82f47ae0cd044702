# The last step for the detector that ships with tsr. It learns that square signs are signs, and that drawn trees are not.
#   tsr train experiment=detector_tuning init_from=RUN data.root=GTSDB detection.paste.signs.root=GTSRB
# RUN is one of experiment=detector. Scores and times: src/tsr/inference/shipped/README.md
defaults:
  - detector
  - _self_

detection:
  pretrained: true
  gtsdb_others: true
  unlabelled: 0.85  # what the list lacks is mostly no sign
  paste:
    landscapes: 0.2
optimizer:
  lr: 0.004
  adam_lr: 0.001
trainer:
  max_epochs: 8
