# @package _global_
# The published recipe for `checkerboard`.
defaults:
  - /preset/thesis/_toy
  - _self_

default_steps: 20000
model:
  steps: 12
  loss:
    likelihood_weight: 15.0
    hjb_weight: 2.0
  schedule:
    stairs: 20
data:
  name: checkerboard
  batch_size: 10000
