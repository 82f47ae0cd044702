# Random pose, brightness and contrast, ahead of the preprocessing.
transforms:
  - _target_: tsr.transforms.jitter.Jitter
    zoom: 0.15
    shift: 0.1
    degrees: 15
    brightness: 0.2
    contrast: 0.2
