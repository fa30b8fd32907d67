# @package _global_
# The published recipe for `8gaussians`.
defaults:
  - /preset/thesis/_toy
  - _self_

model:
  loss:
    likelihood_weight: 30.0
    hjb_weight: 1.0
  optimizer:
    lr: 0.1
  schedule:
    stairs: 10
data:
  name: 8gaussians
