# @package _global_
# A differential equation for your time series: give data.path, data.time and data.states.
defaults:
  - /preset/_series
  - _self_

data:
  class_path: ocnode.datamodules.recordings.Recordings
