# @package _global_
# MINIBOONE, 43 features of neutrino events: downloads, or give data.path=FOLDER.
defaults:
  - /preset/density
  - _self_

model:
  dequantise: false # as for published likelihoods
data:
  class_path: ocnode.datamodules.maf.Miniboone
