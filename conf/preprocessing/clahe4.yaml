# CLAHE on the L channel of LAB. The clip limit is a range to draw from, hence the pair.
transforms:
  - _target_: albumentations.CLAHE
    clip_limit: [2.0, 2.0]
    tile_grid_size: [4, 4]
