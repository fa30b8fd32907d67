# @package model
scheme:
  class_path: ocnode.numerics.Reversible
  tolerance: null  # a task checks its grid itself
gradient:  # which undoes the steps, and so stores no state
  class_path: ocnode.numerics.Recompute
