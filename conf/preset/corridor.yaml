# @package _global_
# Two agents cross through a gap between hills.
defaults:
  - /preset/_control
  - _self_

default_steps: 700
model:
  compile: true
  field:
    width: 32
    depth: 2
  optimizer:
    lr: 0.04
data:
  problem:
    class_path: ocnode.control.Corridor
  batch_size: 192
