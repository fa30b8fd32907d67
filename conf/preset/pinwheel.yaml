# @package _global_
# A 2-D toy: five curved arms.
defaults:
  - /preset/_toy
  - _self_

data:
  name: pinwheel
