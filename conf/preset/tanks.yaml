# @package _global_
# The cascaded tanks benchmark, by its physics: give data.path=dataBenchmark.csv.
defaults:
  - /preset/_series
  - _self_

default_steps: 800
model:
  # Each flow is Torricelli's, with a bend that vanishes at the middle level. Both tanks can spill.
  equations:
    upper: >-
      0.04*u - drain*sqrt(upper) - 0.01*bend1*(upper - sqrt(6*upper)) - 0.125*max(upper - brim, 0)
    y: >-
      fill*sqrt(upper) + 0.01*bend2*(upper - sqrt(6*upper)) + spill*max(upper - brim, 0)
      - outlet*sqrt(y) - 0.01*bend3*(y - sqrt(6*y)) - 0.5*max(y - 10, 0)
  constants:
    {drain: 0.05, fill: 0.05, outlet: 0.05, bend1: 0, bend2: 0, bend3: 0, brim: 8, spill: 0.1, first: 5}
  start:
    upper: first
  loss:
    growth: 0
  optimizer:
    lr: 0.03
data:
  class_path: ocnode.datamodules.benchmarks.CascadedTanks
  period: 4
  states: y
  inputs: u
  group: record
  split: split
  history: 1
  fractions: [0, 0]
  batch_size: 1
