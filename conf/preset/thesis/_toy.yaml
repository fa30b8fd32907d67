# @package _global_
# What the published recipes for the two-dimensional toys share.
defaults:
  - /preset/thesis/_flow
  - _self_

default_steps: 5000
trainer:
  precision: 64-true
model:
  steps: 8
  field:
    width: 32
  optimizer:
    lr: 0.05
  schedule:
    stairs: 5
    factor: 0.5
data:
  class_path: ocnode.datamodules.toy.Toy
  batch_size: 5000
  resample_every: 25
