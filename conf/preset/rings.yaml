# @package _global_
# Tell the points of one ring from those of a ring around it.
defaults:
  - /preset/_table
  - _self_

default_steps: 200
model:
  width: 16
  horizon: 2.0
  steps: 8
  field:
    width: 16
data:
  class_path: ocnode.datamodules.clouds.Cloud
  name: rings
