# @package _global_
# The published recipe for BSDS300. It downloads the MAF archive, or give data.path=FOLDER.
defaults:
  - /preset/thesis/_tabular
  - _self_

default_steps: 120000
trainer:
  val_check_interval: 100
model:
  steps: 14
  field:
    width: 512
  loss:
    likelihood_weight: 2000.0
    hjb_weight: 800.0
  optimizer:
    lr: 0.001
  schedule:
    patience: 15
    factor: 0.30303 # 1 / 3.3
data:
  class_path: ocnode.datamodules.maf.BSDS300
  batch_size: 300
