# @package _global_
# MNIST's digits: give data.path=FOLDER, with the four IDX files.
defaults:
  - /preset/_classifier
  - _self_

default_steps: 5000
model:
  widths: [24, 32, 48]
  show_images: true
  loss:
    gamma: 0.0
    balanced: false
data:
  class_path: ocnode.datamodules.image_archives.MNIST
  fractions: [0.05, 0.15]
  augment:
    shift: 2
    rotate: 10.0
    zoom: 0.1
