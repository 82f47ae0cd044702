_target_: tsr.models.reference.LeNet
filters: [6, 16]
widths: [120, 84]
dropout: 0.2
init: default  # PyTorch's own, or truncated_normal
init_std: 0.1
