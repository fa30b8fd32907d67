# @package _global_
# Lotka–Volterra constants from all rows of a table of Year, Hare and Lynx: give data.path.
defaults:
  - /preset/_series
  - _self_

default_steps: 600
model:
  equations:
    Hare: (a - b*Lynx) * Hare
    Lynx: (d*Hare - c) * Lynx
  constants: {a: 1, b: 0.05, c: 1, d: 0.05}
  log: true
  initial: fitted
data:
  class_path: ocnode.datamodules.recordings.Recordings
  time: Year
  states: [Hare, Lynx]
  fractions: [0, 0]
