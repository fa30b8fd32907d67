# @package _global_
# A density for your own table: give data.path=FILE.
defaults:
  - /preset/_flow
  - _self_

default_epochs: 200  # a small table is overfitted long before
model:
  bypass: true
data:
  class_path: ocnode.datamodules.table.Table
  validation_rows: 2000
