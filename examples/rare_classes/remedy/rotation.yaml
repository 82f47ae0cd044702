# @package _global_
defaults:
  - override /balance: rotate
