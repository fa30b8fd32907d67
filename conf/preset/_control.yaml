# @package _global_
# What the presets for control share.
defaults:
  - /trainer: auto
  - /field: potential
  - /scheme: midpoint
  - /gradient: backprop
  - /optimizer: soap
  - _self_

default_steps: 500
trainer:
  gradient_clip_val: 1.0
model:
  class_path: ocnode.tasks.control.ControlTask
  steps: 20
  field:
    width: 64
    gain: 0.01
  loss:
    class_path: ocnode.control.GuidedLoss
data:
  class_path: ocnode.datamodules.starts.Starts
  batch_size: 64
