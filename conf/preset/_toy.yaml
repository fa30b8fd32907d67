# @package _global_
# What the two-dimensional toys share.
defaults:
  - /preset/_flow
  - _self_

model:
  field:
    width: 32
data:
  class_path: ocnode.datamodules.toy.Toy
