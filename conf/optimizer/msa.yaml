# @package model.optimizer
class_path: ocnode.training.msa.MSA
penalty: 0.0
lr: 0.002
