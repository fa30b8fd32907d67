# @package _global_
# The published recipe for `circles`.
defaults:
  - /preset/thesis/_toy
  - _self_

model:
  loss:
    likelihood_weight: 5.0
    hjb_weight: 1.0
data:
  name: circles
