# Learn to find and name every sign in whole scenes. experiment=detection chooses this. See docs/detection.md.
finder:
  _target_: tsr.models.finder.Finder
  widths: [16, 32, 48, 64]
  side: 64
  road_scenes: true
pretrained: true  # start from the detector of init_from, or else the shipped one. stages: from only its backbone
classifier: auto  # learn, or keep that of init_from. auto keeps one that knows GTSRB's classes, if the data has those
unlabelled: 0.5  # what the starting model finds with this score is not learnt as background. null: it is
gtsdb_others: false  # with data=gtsdb: add a list of the signs that its training scenes leave unlabelled
camera:
  _target_: tsr.transforms.camera.Camera
  gamma: 0.6
  exposure: 0.5
  saturation: 0.55
  tint: 0.15
  blur: 0.3
  sharpen: 1.5
  noise: 6
paste: null  # further signs for the detector, as in experiment=detector
