# @package trainer
# Two processes on the CPU, to try a distributed run without GPUs.
accelerator: cpu
devices: 2
strategy: ddp
num_nodes: 1
