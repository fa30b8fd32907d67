# @package model.optimizer
class_path: pytorch_optimizer.SOAP
lr: 0.02
betas: [0.9, 0.99]
weight_decay: 0.0
precondition_1d: true
