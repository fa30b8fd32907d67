# @package model
field:
  class_path: ocnode.nn.Hyperbolic
scheme:
  class_path: ocnode.numerics.Verlet
