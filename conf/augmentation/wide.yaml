# Like `strong`, with more rotation, zoom and shear.
defaults:
  - strong
  - _self_

batch:
  affine:
    degrees: 14
    zoom: 0.2
    aspect: 0.2
    shear: 0.15
    shift: 0.09
