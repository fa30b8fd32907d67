# @package _global_
# What the presets for time series share.
defaults:
  - /trainer: auto
  - /field: mlp
  - /scheme: rk4
  - /gradient: backprop
  - /optimizer: soap
  - _self_

default_steps: 2000
trainer:
  gradient_clip_val: 1.0
model:
  class_path: ocnode.tasks.series.SeriesTask
  steps: 1
  optimizer:
    lr: 0.01
  loss:
    class_path: ocnode.series.ShootingLoss
data:
  batch_size: 32
