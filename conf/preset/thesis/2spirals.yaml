# @package _global_
# The published recipe for `2spirals`.
defaults:
  - /preset/thesis/_toy
  - _self_

model:
  loss:
    likelihood_weight: 10.0
    hjb_weight: 1.0
data:
  name: 2spirals
