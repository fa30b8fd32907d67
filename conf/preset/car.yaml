# @package _global_
# A car drives far on little fuel. Its optimal control is known in closed form.
defaults:
  - /preset/control
  - _self_

default_steps: 100
data:
  problem:
    class_path: ocnode.control.Car
