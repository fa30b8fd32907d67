# @package _global_
# Potential flow generators: Euler steps, the HJB penalty, and the trace by autograd.
defaults:
  - /field: potential
  - /scheme: euler
  - /gradient: backprop
  - _self_

model:
  components: 0
  steps: 16
  field:
    width: 96
    depth: 2
    gain: 0.01
  loss:
    class_path: ocnode.flows.OTFlowLoss
    transport_weight: 0.0
    trace: autograd
    trace_samples: 0
