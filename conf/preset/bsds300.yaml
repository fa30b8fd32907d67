# @package _global_
# 8 × 8 patches of BSDS300's photographs: give data.path=FOLDER, above train and test.
defaults:
  - /preset/_flow
  - _self_

model:
  base_effort: 3.0  # the mixture does most of the work
  bypass: true
  dequantise: false  # the patches already are
data:
  class_path: ocnode.datamodules.patches.Patches
  scaling_rows: 1000000
