# @package _global_
# The published recipe for `swissroll`.
defaults:
  - /preset/thesis/_toy
  - _self_

model:
  loss:
    likelihood_weight: 30.0
    hjb_weight: 15.0
data:
  name: swissroll
