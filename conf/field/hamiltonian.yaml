# @package model
field:
  class_path: ocnode.nn.Hamiltonian
scheme:
  class_path: ocnode.numerics.Verlet
