# @package _global_
# FFJORD on GAS, as in Table 5.4: downloads, or give data.path=FOLDER.
defaults:
  - /preset/thesis/_ffjord
  - _self_

model:
  steps: 10
  links: 5
  field:
    width: 160
    depth: 3
    activation: tanh
data:
  class_path: ocnode.datamodules.maf.Gas
  batch_size: 5000
