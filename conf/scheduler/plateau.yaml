# Follows validation accuracy.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
mode: max
factor: 0.3
patience: 2
