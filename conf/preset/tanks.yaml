# @package _global_
# The cascaded tanks benchmark: give data.path=dataBenchmark.csv.
defaults:
  - /preset/_series
  - _self_

data:
  class_path: ocnode.datamodules.benchmarks.CascadedTanks
  period: 4
  states: y
  inputs: u
  group: record
  split: split
  history: 5
