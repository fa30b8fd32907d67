# @package _global_
# RNODE: FFJORD on fixed steps, with penalties on the speed and the Jacobian.
defaults:
  - /field: concatsquash
  - /scheme: three_eighths
  - /gradient: adjoint
  - _self_

model:
  components: 0
  steps: 4
  loss:
    class_path: ocnode.flows.OTFlowLoss
    transport_weight: 0.01
    jacobian_weight: 0.01
    trace: rademacher
    trace_samples: 0
