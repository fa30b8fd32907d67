# @package _global_
# Two agents swap places between two discs.
defaults:
  - /preset/_control
  - _self_

default_steps: 400
model:
  steps: 16
  field:
    width: 32
data:
  problem:
    class_path: ocnode.control.Swap2
