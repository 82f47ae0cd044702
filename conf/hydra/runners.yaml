# @package _global_
# In config.yaml itself, these choices would outrank an experiment's.
defaults:
  - override /hydra/sweeper: grid
  - override /hydra/launcher: local
