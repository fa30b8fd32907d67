# @package _global_
# FFJORD: adaptive steps, the adjoint, and Hutchinson's trace.
defaults:
  - /field: concatsquash
  - /scheme: dopri5
  - /gradient: adjoint
  - _self_

model:
  components: 0
  steps: 1
  adapt_steps: false
  scheme:
    rtol: 1.0e-5
    atol: 1.0e-5
  loss:
    class_path: ocnode.flows.OTFlowLoss
    transport_weight: 0.0
    trace: rademacher
    trace_samples: 0
