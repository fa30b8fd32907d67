# @package _global_
# Tell the points of two spirals apart.
defaults:
  - /preset/rings
  - _self_

default_steps: 500
data:
  name: spirals
