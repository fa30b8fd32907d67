# @package _global_
# What the presets for flows share.
defaults:
  - /trainer: auto
  - /field: potential
  - /scheme: rk4
  - /gradient: backprop
  - /optimizer: soap
  - _self_

default_steps: 1500
trainer:
  gradient_clip_val: 1.0
model:
  class_path: ocnode.tasks.density.DensityTask
  steps: 3
  field:
    width: 96
    depth: 2
    gain: 0.01
  loss:
    class_path: ocnode.flows.OTFlowLoss
data:
  batch_size: 512
