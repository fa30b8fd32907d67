# @package _global_
# Chapter 3, discretise-optimise: one RK4 step from point to point, and 300 steps of Adam.
defaults:
  - /trainer: auto
  - /scheme: rk4
  - /gradient: backprop
  - /optimizer: adam
  - /preset/_spiral
  - _self_

default_steps: 300
model:
  class_path: ocnode.tasks.series.SeriesTask
  steps: 1
  field:
    class_path: ocnode.nn.mlp.CubicMLP
  linear: false
  degree: 0
  standardise: false
  adapt_steps: false
  optimizer:
    lr: 0.1
  schedule:
    warmup: 0
    decay: 0
  loss:
    class_path: ocnode.series.ShootingLoss
    growth: 0
    prior: 0
    reduction: sum
data:
  batch_size: 1
