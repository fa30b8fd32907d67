# @package model.optimizer
class_path: ocnode.training.msa.QuantisedMSA
levels: 2
lr: 0.01
