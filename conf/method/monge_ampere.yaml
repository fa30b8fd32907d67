# @package _global_
# Monge–Ampère flows: a potential, with no penalty and a Gaussian probe.
defaults:
  - /field: potential
  - /scheme: rk4
  - /gradient: backprop
  - _self_

model:
  components: 0
  steps: 4
  field:
    width: 96
    depth: 2
    gain: 0.01
  loss:
    class_path: ocnode.flows.OTFlowLoss
    transport_weight: 0.0
    hjb_weight: 0.0
    trace: gaussian
    trace_samples: 0
