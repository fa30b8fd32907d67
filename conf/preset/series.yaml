# @package _global_
# A differential equation for your time series: give data.path, data.time and data.states.
defaults:
  - /preset/_series
  - _self_

trainer: # whichever comes first, so that a small table is done sooner
  max_steps: 2000
  max_epochs: 150
data:
  class_path: ocnode.datamodules.recordings.Recordings
