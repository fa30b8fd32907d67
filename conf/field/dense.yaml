# @package model.field
class_path: ocnode.nn.MLP
width: null
activation: silu
skip: true
