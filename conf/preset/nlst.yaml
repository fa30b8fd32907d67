# @package _global_
# Lung cancer from whole chest CT, NLST's or your own: give data.path=FOLDER.
defaults:
  - /preset/nodules
  - _self_

default_steps: 5000
model:
  class_path: ocnode.tasks.screening.ScanTask
  optimizer:
    lr: 0.001
data:
  class_path: ocnode.datamodules.ct.scans.Scans
  batch_size: 8
  augment:
    shift: 6
    rotate: 0.0
    mirror: [0]
