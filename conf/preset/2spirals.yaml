# @package _global_
# A 2-D toy: two interlocking spirals.
defaults:
  - /preset/_toy
  - _self_

data:
  name: 2spirals
