# @package _global_
# Classify or regress a column of your own table: give data.path=FILE data.target=NAME.
defaults:
  - /preset/_table
  - _self_

default_steps: 2000
default_epochs: 200  # a small table is overfitted long before
model:
  schedule:  # ends a run that overfits
    patience: 3
    stalls: 1
    margin: 0.05
data:
  batch_size: 512
  class_path: ocnode.datamodules.targets.TargetTable
