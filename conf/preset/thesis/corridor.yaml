# @package _global_
# The published recipe for `corridor`, without a safety filter.
defaults:
  - /preset/thesis/_control
  - _self_

default_steps: 1800
trainer:
  val_check_interval: 25
model:
  field:
    width: 32
  loss:
    hjb_weight: 0.02
    final_weight: 0.02
    gradient_weight: 0.02
  schedule:
    stairs: 3
    factor: 0.1
data:
  problem:
    class_path: ocnode.control.Corridor
  resample_every: 100
