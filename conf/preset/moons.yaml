# @package _global_
# A 2-D toy: two interlocking half moons.
defaults:
  - /preset/_toy
  - _self_

data:
  name: moons
