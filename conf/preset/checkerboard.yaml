# @package _global_
# A 2-D toy: eight squares of a board.
defaults:
  - /preset/_toy
  - _self_

model:
  base_effort: 1.0  # its edges take many components
data:
  name: checkerboard
