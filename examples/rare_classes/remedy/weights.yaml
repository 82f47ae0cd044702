# @package _global_
loss:
  class_weights: balanced
