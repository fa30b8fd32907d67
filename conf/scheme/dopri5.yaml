# @package model.scheme
class_path: ocnode.numerics.Dopri5
