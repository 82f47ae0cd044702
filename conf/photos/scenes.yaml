# Also learn to find a sign in a photo, and to call other signs unknown. See docs/photos.md.
finder:
  _target_: tsr.models.finder.Finder
  widths: [16, 32, 48, 64, 80]
  side: 128
stage:
  _target_: tsr.transforms.stage.Stage
  degrees: 28
  shear: 0.45
  scenes: 0.5  # the share of each batch that the detector sees too
  smallest: 0.11
# Generated images, for each training image.
known: 0.7
strangers: 0.6
backgrounds: 0.12
