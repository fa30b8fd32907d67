# @package _global_
# FFJORD on HEPMASS, as in Table 5.4: downloads, or give data.path=FOLDER.
defaults:
  - /preset/thesis/_ffjord
  - _self_

model:
  steps: 10
  links: 10
  field:
    width: 210
    depth: 2
    activation: softplus
data:
  class_path: ocnode.datamodules.maf.Hepmass
  batch_size: 10000
