# Whole batches on the training device, after the preprocessing.
batch:
  affine:
    _target_: tsr.transforms.batch.Affine
    degrees: 5
    zoom: 0.075
    aspect: 0.05
    shear: 0.05
    shift: 0.04
  colour:
    _target_: tsr.transforms.batch.Colour
    saturation: 0.5
    tint: 0.15
  light:
    _target_: tsr.transforms.batch.Light
    exposure: 0.7
    shade: 0.6
    haze: 0.2
