# @package _global_
# Fifty agents fly past two walls.
defaults:
  - /preset/_control
  - _self_

default_steps: 200
model:
  field:
    width: 128
data:
  problem:
    class_path: ocnode.control.Swarm50
  batch_size: 32
  validation_starts: 64
  test_starts: 200
