# @package trainer
# Two CUDA GPUs, or else two processes on the CPU, each with a stretch of the layers.
accelerator: auto
devices: 2
strategy:
  class_path: ocnode.training.layers.LayerStrategy
num_nodes: 1
