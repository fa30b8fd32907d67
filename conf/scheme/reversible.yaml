# @package model
scheme:
  class_path: ocnode.numerics.Reversible
gradient:  # which undoes the steps, and so stores no state
  class_path: ocnode.numerics.Recompute
