_target_: tsr.models.reference.GrayNet
filters: [12, 24]
widths: [400, 100]
dropout: 0.5
init: default  # PyTorch's own, or truncated_normal
init_std: 0.1
