# @package _global_
# The published recipe for `quadcopter`, without a safety filter.
defaults:
  - /preset/thesis/_control
  - _self_

default_steps: 6000
trainer:
  val_check_interval: 50
model:
  steps: 26
  field:
    width: 128
  loss:
    hjb_weight: 0.1
    final_weight: 0.0
    gradient_weight: 0.0
  schedule:
    stairs: 5
    factor: 0.5
data:
  problem:
    class_path: ocnode.control.Quadcopter
  resample_every: 25
