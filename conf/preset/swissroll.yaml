# @package _global_
# A 2-D toy: a noisy spiral.
defaults:
  - /preset/_toy
  - _self_

data:
  name: swissroll
