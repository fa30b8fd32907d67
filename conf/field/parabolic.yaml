# @package model.field
class_path: ocnode.nn.DoubleSymmetric
