# @package _global_
# What the published recipes for the MAF archive's data share.
defaults:
  - /preset/thesis/_flow
  - _self_

model:
  weight_limits: 1.5
  schedule:
    factor: 0.1
    stalls: 4
