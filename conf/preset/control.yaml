# @package _global_
# A controller for your own dynamics and costs: give data.problem=MODULE.CLASS.
defaults:
  - /preset/_control
  - _self_

default_steps: 200
model:
  scheme:
    class_path: ocnode.numerics.RK4
  evaluation_steps: 50
  field:
    width: 32
  loss:
    value_weight: 0.1
