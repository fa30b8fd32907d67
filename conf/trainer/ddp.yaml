# @package trainer
# Every CUDA GPU, or trainer.devices of them.
accelerator: cuda
devices: auto
strategy: ddp
num_nodes: 1
