# @package _global_
# What the presets for dense ODE networks share.
defaults:
  - /trainer: auto
  - /scheme: euler
  - /gradient: backprop
  - /optimizer: soap
  - _self_

default_steps: 4000
trainer:
  gradient_clip_val: 1.0
model:
  class_path: ocnode.tasks.table.TableTask
  steps: 4
  compile: false
  field:
    class_path: ocnode.nn.MLP
    width: 128
    depth: 1
    gain: 1.0
    activation: silu
  optimizer:
    lr: 0.01
    precondition_1d: false
data:
  batch_size: 256
