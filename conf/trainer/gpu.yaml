# @package trainer
# One CUDA GPU.
accelerator: cuda
devices: 1
strategy: auto
num_nodes: 1
