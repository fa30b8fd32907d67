# @package _global_
# A 2-D toy: two concentric circles.
defaults:
  - /preset/_toy
  - _self_

data:
  name: circles
