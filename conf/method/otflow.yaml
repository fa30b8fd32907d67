# @package _global_
# OT-Flow: a potential, both penalties, and the analytic trace.
defaults:
  - /field: potential
  - /scheme: rk4
  - /gradient: backprop
  - _self_

model:
  components: 0
  steps: 2
  field:
    width: 96
    depth: 2
    gain: 0.01
  loss:
    class_path: ocnode.flows.OTFlowLoss
