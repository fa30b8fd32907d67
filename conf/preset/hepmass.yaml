# @package _global_
# HEPMASS, 21 features of particle collisions: downloads, or give data.path=FOLDER.
defaults:
  - /preset/density
  - _self_

model:
  dequantise: false # as for published likelihoods
data:
  class_path: ocnode.datamodules.maf.Hepmass
