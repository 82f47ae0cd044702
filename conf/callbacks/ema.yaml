# Validate and keep an exponential moving average of the weights.
ema:
  _target_: tsr.training.averaging.EMA
  decay: 0.999
