# @package _global_
defaults:
  - override /mix: mixup
