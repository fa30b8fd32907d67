# @package model.optimizer
class_path: ocnode.training.msa.QuantisedMSA
lr: 0.01
