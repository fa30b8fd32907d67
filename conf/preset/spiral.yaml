# @package _global_
# The thesis's spiral from 30 points, with no cube built into the network.
defaults:
  - /preset/_series
  - /preset/_spiral
  - _self_

default_steps: 1000
