# @package _global_
# The spiral of the thesis's chapter 3.
data:
  class_path: ocnode.datamodules.benchmarks.Spiral
  time: t
  states: [x, y]
  group: record
  split: split
  fractions: [0, 0]
  history: 1
model:
  hidden: 0
