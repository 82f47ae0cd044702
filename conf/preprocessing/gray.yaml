transforms:
  - _target_: albumentations.ToGray
    method: average
    num_output_channels: 1
