# @package _global_
# What the two-dimensional toys share.
defaults:
  - /preset/_flow
  - _self_

default_steps: 1500
model:
  steps: 3
data:
  class_path: ocnode.datamodules.toy.Toy
