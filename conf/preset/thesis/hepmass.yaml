# @package _global_
# The published recipe for HEPMASS. It downloads the MAF archive, or give data.path=FOLDER.
defaults:
  - /preset/thesis/_tabular
  - _self_

default_steps: 40000
trainer:
  val_check_interval: 50
model:
  steps: 12
  field:
    width: 256
  loss:
    likelihood_weight: 500.0
    hjb_weight: 40.0
  optimizer:
    lr: 0.02
  schedule:
    patience: 15
data:
  class_path: ocnode.datamodules.maf.Hepmass
  batch_size: 2000
