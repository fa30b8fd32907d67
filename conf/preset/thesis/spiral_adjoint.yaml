# @package _global_
# Chapter 3, optimise-discretise: the same run with adaptive steps and the continuous adjoint.
defaults:
  - /preset/thesis/spiral
  - override /scheme: tsit5
  - override /gradient: adjoint
  - _self_

trainer:
  precision: 64-true # float32 cannot meet these tolerances
model:
  scheme:
    rtol: 1.0e-7
    atol: 1.0e-9
