# @package _global_
defaults:
  - override /loss: focal
