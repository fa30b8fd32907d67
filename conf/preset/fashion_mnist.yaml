# @package _global_
# Fashion-MNIST's clothes: give data.path=FOLDER, with the four IDX files.
defaults:
  - /preset/mnist
  - _self_

data:
  class_path: ocnode.datamodules.image_archives.FashionMNIST
  augment:
    shift: 1
    rotate: 0.0
    zoom: 0.0
    mirror: [1]
