# @package _global_
# The published recipe for `swap12`, without a safety filter.
defaults:
  - /preset/thesis/_control
  - _self_

default_steps: 2400
trainer:
  val_check_interval: 50
model:
  field:
    width: 32
  loss:
    hjb_weight: 5.0
    final_weight: 2.0
    gradient_weight: 5.0
  schedule:
    stairs: 3
    factor: 0.1
data:
  problem:
    class_path: ocnode.control.Swap12
  resample_every: 100
  batch_size: 2048
