# @package _global_
# The preset as it is, for sweeps that compare it with the others.
model: {}
