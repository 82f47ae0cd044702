# With data.scenes=true: tracks × frames roads for training, and half as many for testing.
_target_: tsr.data.sources.synthetic
tracks: 30  # scenes for each class
frames: 4  # images of each scene
seed: 0
crop: false  # upright signs that fill the image
