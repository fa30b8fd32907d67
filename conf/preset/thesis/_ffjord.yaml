# @package _global_
# What the published recipes for FFJORD share. `scheme=three_eighths gradient=backprop` makes each
# its discretise-optimise form, on `model.steps` steps.
defaults:
  - /trainer: auto
  - /field: concatsquash
  - /scheme: dopri5
  - /gradient: adjoint
  - /optimizer: adam
  - _self_

default_steps: 100000
trainer:
  val_check_interval: 200
model:
  class_path: ocnode.tasks.density.DensityTask
  scaling: none
  dequantise: false
  adapt_steps: false
  scheme:
    rtol: 1.0e-6
    atol: 1.0e-8
  loss:
    class_path: ocnode.flows.OTFlowLoss
    transport_weight: 0.0
    trace: gaussian
    trace_samples: 0
  optimizer:
    lr: 0.001
  schedule:
    warmup: 0.0
    decay: 0.0
    patience: 10
    cumulative: true
    stalls: 2
