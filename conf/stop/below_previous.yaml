_target_: tsr.training.stopping.BelowPrevious
epochs: 3
