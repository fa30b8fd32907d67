# @package _global_
# The released CIFAR-10 network and recipe: give data.path=FOLDER.
defaults:
  - /trainer: auto
  - /scheme: rk4
  - /gradient: backprop
  - _self_

trainer:
  max_epochs: 120
  check_val_every_n_epoch: 1
model:
  class_path: ocnode.tasks.classification.ClassificationTask
  steps: 4
  widths: [16, 32, 64]
  control_layers: 5
  horizon: 4.0
  normalisation: batch
  weight_limits: [0.5, 1.5]
  show_images: true
  compile: false
  field:
    class_path: ocnode.nn.DoubleSymmetric
    normalisation: pixel
    biases: true
  loss:
    class_path: ocnode.classification.FocalLoss
    gamma: 0.0
    balanced: false
    size_weight: 4.0e-4
    change_weight: 0.0
  optimizer:
    class_path: torch.optim.SGD
    lr: 0.1
    momentum: 0.9
  schedule:
    warmup: 0.0
    decay: 0.0
    drops: [0.5, 0.666667, 0.833333]
data:
  class_path: ocnode.datamodules.image_archives.CIFAR10
  batch_size: 125
  fractions: [0.2, 0.15]
  augment:
    shift: 4
    mirror: [1]
