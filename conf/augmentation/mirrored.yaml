# Like `wide`. It also mirrors those of GTSRB's signs whose mirror image is a class too, and changes their labels to match.
defaults:
  - wide
  - _self_

batch:
  mirror:
    _target_: tsr.transforms.mirror.Mirror
