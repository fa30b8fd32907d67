# @package _global_
# Malignancy from CT crops around nodules: give data.path=FOLDER, with a labels.csv.
defaults:
  - /preset/_classifier
  - _self_

default_steps: 600
model:
  class_path: ocnode.tasks.screening.ScreeningTask
  windows: [[-1000, -400], [-500, 100], [100, 500]]  # lung, soft tissue, calcium
  widths: [12, 24]
  steps: 3
  horizon: 1.0
  loss:
    gamma: 0.0
  optimizer:
    precondition_1d: false
data:
  class_path: ocnode.datamodules.ct.nodules.Nodules
  size: 24
  batch_size: 32
  augment:
    shift: 1
    rotate: 180.0
    mirror: [0, 1, 2]
