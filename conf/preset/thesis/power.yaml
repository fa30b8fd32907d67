# @package _global_
# The published recipe for POWER. It downloads the MAF archive, or give data.path=FOLDER.
defaults:
  - /preset/thesis/_tabular
  - _self_

default_steps: 36000
trainer:
  val_check_interval: 30
model:
  steps: 10
  field:
    width: 128
  loss:
    likelihood_weight: 500.0
    hjb_weight: 5.0
  optimizer:
    lr: 0.03
  schedule:
    patience: 20
data:
  class_path: ocnode.datamodules.maf.Power
  batch_size: 10000
