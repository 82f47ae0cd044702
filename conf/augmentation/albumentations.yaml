# `basic` from albumentations' own parts, one image at a time: slower, and a start for a pipeline of your own.
transforms:
  - _target_: albumentations.Affine
    scale: [0.85, 1.15]
    translate_percent: [-0.1, 0.1]
    rotate: [-15, 15]
    p: 1.0
  - _target_: albumentations.RandomBrightnessContrast
    p: 1.0
