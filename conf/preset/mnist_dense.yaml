# @package _global_
# MNIST's digits by a dense network of their pixels: give data.path=FOLDER.
defaults:
  - /preset/_table
  - _self_

default_steps: 5000
model:
  steps: 2
  control_layers: 2
  optimizer:
    lr: 0.002
    max_precondition_dim: 256
data:
  class_path: ocnode.datamodules.pixels.Pixels
  batch_size: 128
  fractions: [0.05, 0.15]
  augment:
    shift: 1
