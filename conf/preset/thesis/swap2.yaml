# @package _global_
# The published recipe for `swap2`, without a safety filter.
defaults:
  - /preset/thesis/_control
  - _self_

default_steps: 4000
trainer:
  val_check_interval: 50
model:
  field:
    width: 16
  loss:
    hjb_weight: 1.0
    final_weight: 1.0
    gradient_weight: 3.0
  schedule:
    stairs: 4
    factor: 0.1
data:
  problem:
    class_path: ocnode.control.Swap2
  resample_every: 50
