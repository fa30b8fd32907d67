# @package model.scheme
class_path: ocnode.numerics.Multistep
