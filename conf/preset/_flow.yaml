# @package _global_
# What the presets for flows share.
defaults:
  - /trainer: auto
  - /field: dense
  - /scheme: rk4
  - /gradient: backprop
  - /optimizer: soap
  - _self_

default_steps: 2000
trainer:
  gradient_clip_val: 1.0
model:
  class_path: ocnode.tasks.density.DensityTask
  steps: 2
  components: 2048
  field:
    depth: 2
    gain: 0.01
  loss:
    class_path: ocnode.flows.OTFlowLoss
  optimizer:
    lr: 0.01
    precondition_1d: false
data:
  batch_size: 256
