# @package _global_
# The published flow for interpolating MNIST's digits: give data.path=FOLDER.
defaults:
  - /preset/thesis/_flow
  - _self_

default_steps: 50000
trainer:
  precision: 64-true
model:
  class_path: ocnode.tasks.generation.GenerationTask
  codes: 128
  conditional: false
  show_images: true
  scaling: standardise
  steps: 8
  weight_limits: 2.0
  field:
    width: 128
  loss:
    likelihood_weight: 80.0
    hjb_weight: 500.0
  optimizer:
    lr: 0.008
  schedule:
    stairs: 10
    factor: 0.316228
data:
  class_path: ocnode.datamodules.image_archives.MNIST
  fractions: [0.166667, 0.15]
  batch_size: 800
