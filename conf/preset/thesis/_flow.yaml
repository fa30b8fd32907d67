# @package _global_
# What the published recipes for OT-Flow share.
defaults:
  - /trainer: auto
  - /field: potential
  - /scheme: rk4
  - /gradient: backprop
  - /optimizer: adam
  - _self_

model:
  class_path: ocnode.tasks.density.DensityTask
  scaling: none
  dequantise: false
  adapt_steps: false
  field:
    depth: 1
    rank: 10
    gain: 1.0
  loss:
    class_path: ocnode.flows.OTFlowLoss
    transport_weight: 1.0
    trace_samples: 0
  schedule:
    warmup: 0.0
    decay: 0.0
