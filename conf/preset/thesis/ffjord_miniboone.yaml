# @package _global_
# FFJORD on MINIBOONE, as in Table 5.4: downloads, or give data.path=FOLDER.
defaults:
  - /preset/thesis/_ffjord
  - _self_

model:
  steps: 4
  links: 1
  field:
    width: 860
    depth: 2
    activation: softplus
data:
  class_path: ocnode.datamodules.maf.Miniboone
  batch_size: 5000
