# Follows trainer.monitor, whether that should rise or fall. With mode: min, it follows the validation loss.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
mode: max
factor: 0.3
patience: 2
