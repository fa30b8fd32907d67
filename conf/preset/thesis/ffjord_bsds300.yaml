# @package _global_
# FFJORD on BSDS300, as in Table 5.4: downloads, or give data.path=FOLDER.
defaults:
  - /preset/thesis/_ffjord
  - _self_

model:
  steps: 20
  links: 2
  field:
    width: 1260
    depth: 3
    activation: softplus
data:
  class_path: ocnode.datamodules.maf.BSDS300
  batch_size: 10000
