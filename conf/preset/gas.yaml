# @package _global_
# GAS, 8 gas sensors: downloads, or give data.path=FOLDER.
defaults:
  - /preset/density
  - _self_

model:
  dequantise: false # as for published likelihoods
data:
  class_path: ocnode.datamodules.maf.Gas
