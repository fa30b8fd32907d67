# @package _global_
# POWER, 6 columns of a household's electric power: downloads, or give data.path=FOLDER.
defaults:
  - /preset/density
  - _self_

model:
  dequantise: false # as for published likelihoods
data:
  class_path: ocnode.datamodules.maf.Power
