# @package _global_
# Classify or regress a column of your own table: give data.path=FILE data.target=NAME.
defaults:
  - /preset/_table
  - _self_

default_epochs: 200  # a small table is overfitted long before
data:
  class_path: ocnode.datamodules.targets.TargetTable
