# @package trainer
# One CUDA GPU if there is one, and otherwise the CPU.
accelerator: auto
devices: 1
strategy: auto
num_nodes: 1
