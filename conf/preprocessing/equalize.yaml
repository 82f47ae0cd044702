# Histogram equalisation of each channel.
transforms:
  - _target_: albumentations.Equalize
