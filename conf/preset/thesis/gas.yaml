# @package _global_
# The published recipe for GAS. It downloads the MAF archive, or give data.path=FOLDER.
defaults:
  - /preset/thesis/_tabular
  - _self_

default_steps: 60000
trainer:
  val_check_interval: 50
model:
  steps: 10
  field:
    width: 350
  loss:
    likelihood_weight: 1200.0
    hjb_weight: 40.0
  optimizer:
    lr: 0.01
  schedule:
    patience: 20
data:
  class_path: ocnode.datamodules.maf.Gas
  batch_size: 2000
