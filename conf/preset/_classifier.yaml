# @package _global_
# What the presets for images and CT share.
defaults:
  - /trainer: auto
  - /scheme: euler
  - /gradient: backprop
  - /optimizer: soap
  - _self_

default_steps: 1500
trainer:
  gradient_clip_val: 1.0
model:
  class_path: ocnode.tasks.classification.ClassificationTask
  steps: 4
  step_spread: 1
  widths: [16, 32, 48]
  control_layers: 2
  horizon: 0.5
  stride: 2
  compile: false
  field:
    class_path: ocnode.nn.DoubleSymmetric
  loss:
    class_path: ocnode.classification.FocalLoss
  optimizer:
    lr: 0.01
data:
  batch_size: 64
