# Like `batched`, with wider limits, blur and erasing: for longer runs.
batch:
  affine:
    _target_: tsr.transforms.batch.Affine
    degrees: 8
    zoom: 0.12
    aspect: 0.08
    shear: 0.08
    shift: 0.06
  blur:
    _target_: tsr.transforms.batch.Blur
    share: 0.15
  erase:
    _target_: tsr.transforms.batch.Erase
    share: 0.25
    side: 0.35
  colour:
    _target_: tsr.transforms.batch.Colour
    saturation: 0.6
    tint: 0.15
  light:
    _target_: tsr.transforms.batch.Light
    exposure: 0.9
    shade: 0.7
    haze: 0.3
