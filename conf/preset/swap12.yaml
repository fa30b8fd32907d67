# @package _global_
# Six pairs of agents swap places; data.problem.pairs takes fewer.
defaults:
  - /preset/_control
  - _self_

default_steps: 500
model:
  steps: 16
  loss:
    intrusion_weight: 3.0
data:
  problem:
    class_path: ocnode.control.Swap12
