# @package _global_
# The published recipe for `moons`.
defaults:
  - /preset/thesis/_toy
  - _self_

model:
  loss:
    likelihood_weight: 8.0
    hjb_weight: 1.0
data:
  name: moons
