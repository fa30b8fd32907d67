# @package _global_
# Generate MNIST's digits by class: give data.path=FOLDER, with the four IDX files.
defaults:
  - /preset/_flow
  - _self_

model:
  class_path: ocnode.tasks.generation.GenerationTask
  scaling: whiten
  dequantise: false
  show_images: true
data:
  class_path: ocnode.datamodules.image_archives.MNIST
  fractions: [0.03, 0.15]
