# @package model.gradient
class_path: ocnode.numerics.Split
