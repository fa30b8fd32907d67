# @package _global_
# Malignancy from CT crops around nodules: give data.path=FOLDER, with a labels.csv.
defaults:
  - /preset/_classifier
  - _self_

default_steps: 1200
model:
  class_path: ocnode.tasks.screening.ScreeningTask
  widths: [8, 16, 32]
  steps: 3
  horizon: 0.25
data:
  class_path: ocnode.datamodules.ct.nodules.Nodules
  batch_size: 16
  augment:
    shift: 4
    rotate: 180.0
    mirror: [0, 1, 2]
