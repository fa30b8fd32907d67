# @package _global_
# What the presets for flows share.
defaults:
  - /trainer: auto
  - /field: potential
  - /scheme: rk4
  - /gradient: backprop
  - /optimizer: adam
  - _self_

trainer:
  gradient_clip_val: 1.0
model:
  class_path: ocnode.tasks.density.DensityTask
  steps: 4
  loss:
    class_path: ocnode.flows.OTFlowLoss
  schedule:
    warmup: 0.02
    decay: 0.7
