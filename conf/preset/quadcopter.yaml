# @package _global_
# A quadcopter flies to a target and stops there.
defaults:
  - /preset/control
  - _self_

data:
  problem:
    class_path: ocnode.control.Quadcopter
