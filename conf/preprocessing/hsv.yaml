transforms:
  - _target_: tsr.transforms.colour.ToHSV
