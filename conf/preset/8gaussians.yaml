# @package _global_
# A 2-D toy: eight Gaussians on a ring.
defaults:
  - /preset/_toy
  - _self_

data:
  name: 8gaussians
