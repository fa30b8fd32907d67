# @package model.optimizer
class_path: ocnode.training.msa.QuantisedMSA
levels: 2
