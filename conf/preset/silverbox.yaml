# @package _global_
# The Silverbox benchmark, an electronic oscillator: give data.path=SNLS80mV.csv.
defaults:
  - /preset/_series
  - _self_

model:
  hidden: 4
  field:
    width: 16
    depth: 1
  loss:
    window: 128
    prior: 0.1
data:
  class_path: ocnode.datamodules.benchmarks.Silverbox
  period: 0.0016384
  states: V2
  inputs: V1
  group: record
  split: split
