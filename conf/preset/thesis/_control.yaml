# @package _global_
# What the published recipes for control share.
defaults:
  - /trainer: auto
  - /field: potential
  - /scheme: rk4
  - /gradient: backprop
  - /optimizer: adam
  - _self_

model:
  class_path: ocnode.tasks.control.ControlTask
  steps: 20
  evaluation_steps: 50
  safe: false
  compile: true
  loss:
    class_path: ocnode.control.HJBLoss
  schedule:
    warmup: 0.0
    decay: 0.0
data:
  class_path: ocnode.datamodules.starts.Starts
  batch_size: 1024
  validation_starts: 1024
