_target_: tsr.training.schedules.cosine
warmup: 0.0  # share of the steps
