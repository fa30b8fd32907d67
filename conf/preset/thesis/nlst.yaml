# @package _global_
# The lung network of section 4.4.2, for a GPU: give data.path=FOLDER.
defaults:
  - /trainer: auto
  - /scheme: rk4
  - /gradient: recompute
  - /optimizer: adam
  - _self_

# The thesis gives the blocks, their grids, the normalisation, the least width and the loss.
# The cubes, the scheme, the optimiser and the budget were never published, and are our choice.
default_steps: 5000
model:
  class_path: ocnode.tasks.screening.ScanTask
  steps: 4
  widths: [32, 32, 32]
  control_layers: 3
  horizon: 4.0
  normalisation: none
  compile: false
  field:
    class_path: ocnode.nn.DoubleSymmetric
    normalisation: instance
  loss:
    class_path: ocnode.classification.FocalLoss
    change_weight: 0.0
  optimizer:
    lr: 0.001
data:
  class_path: ocnode.datamodules.ct.scans.Scans
  batch_size: 8
