# @package _global_
# FFJORD's field and trace, on fixed steps that are backpropagated through.
defaults:
  - /field: concatsquash
  - /scheme: three_eighths
  - /gradient: backprop
  - _self_

model:
  components: 0
  steps: 4
  loss:
    class_path: ocnode.flows.OTFlowLoss
    transport_weight: 0.0
    trace: rademacher
    trace_samples: 0
