# @package _global_
# A density for your own table: give data.path=FILE.
defaults:
  - /preset/_flow
  - _self_

default_steps: 3000
data:
  class_path: ocnode.datamodules.table.Table
  batch_size: 512
