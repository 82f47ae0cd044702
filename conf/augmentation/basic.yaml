# An albumentations pipeline: one image at a time, ahead of the preprocessing.
transforms:
  - _target_: albumentations.Affine
    scale: [0.85, 1.15]
    translate_percent: [-0.1, 0.1]
    rotate: [-15, 15]
    p: 1.0
  - _target_: albumentations.RandomBrightnessContrast
    p: 1.0
