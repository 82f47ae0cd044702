# Also write TensorBoard's event files. To see them: tensorboard --logdir logs
tensorboard:
  _target_: tsr.training.loggers.TensorBoard
