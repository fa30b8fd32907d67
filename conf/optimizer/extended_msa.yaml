# @package model.optimizer
class_path: ocnode.training.msa.MSA
lr: 0.002
