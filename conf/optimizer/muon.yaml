_target_: tsr.training.muon.Muon
lr: 0.035
momentum: 0.9
weight_decay: 0.1
adam_lr: 0.015  # for everything but convolution filters
