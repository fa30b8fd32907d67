# @package _global_
# Classify your own pictures, in a folder for each class: give data.path=FOLDER.
defaults:
  - /preset/_classifier
  - _self_

data:
  class_path: ocnode.datamodules.images.ImageFolder
  augment:
    shift: 2
