# @package _global_
# The published recipe for MINIBOONE. It downloads the MAF archive, or give data.path=FOLDER.
defaults:
  - /preset/thesis/_tabular
  - _self_

default_steps: 8000
trainer:
  val_check_interval: 20
model:
  steps: 6
  field:
    width: 256
  loss:
    likelihood_weight: 100.0
    hjb_weight: 15.0
  optimizer:
    lr: 0.02
  schedule:
    patience: 15
data:
  class_path: ocnode.datamodules.maf.Miniboone
  batch_size: 2000
