# @package _global_
# CIFAR-10, for a GPU: give data.path=FOLDER, with the unpacked batches.
defaults:
  - /preset/mnist
  - _self_

default_steps: 20000
model:
  widths: [32, 64, 96]
  stride: 1
data:
  class_path: ocnode.datamodules.image_archives.CIFAR10
  batch_size: 128
  augment:
    shift: 4
    rotate: 0.0
    zoom: 0.0
    mirror: [1]
