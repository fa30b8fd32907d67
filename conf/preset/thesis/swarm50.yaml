# @package _global_
# The published recipe for `swarm50`, without a safety filter.
defaults:
  - /preset/thesis/_control
  - _self_

default_steps: 6000
trainer:
  val_check_interval: 25
model:
  steps: 26
  evaluation_steps: 80
  optimizer:
    lr: 0.001
  field:
    width: 512
  loss:
    hjb_weight: 2.0
    final_weight: 1.0
    gradient_weight: 3.0
    first_phase: 0.1333
    first_terminal_factor: 2.0
  schedule:
    stairs: 5
    factor: 0.5
data:
  problem:
    class_path: ocnode.control.Swarm50
  resample_every: 25
