# @package _global_
# A controller for your own agents and obstacles: give data.path=scene.yaml.
defaults:
  - /preset/_control
  - _self_

data:
  class_path: ocnode.datamodules.starts.Scene
