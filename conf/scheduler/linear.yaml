_target_: tsr.training.schedules.linear
warmup: 0.1  # share of the steps
