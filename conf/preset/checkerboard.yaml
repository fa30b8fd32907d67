# @package _global_
# A 2-D toy: eight squares of a board.
defaults:
  - /preset/_toy
  - _self_

data:
  name: checkerboard
