# CLAHE on each of red, green and blue.
transforms:
  - _target_: tsr.transforms.colour.ChannelCLAHE
    clip_limit: 2.0
    tiles: 4
