# @package model.optimizer
class_path: torch.optim.Adam
lr: 0.01
