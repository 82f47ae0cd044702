_target_: tsr.training.stopping.Patience
epochs: 5
