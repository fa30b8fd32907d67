run_dir: run
seed: 0
init_from: null
default_steps: 1500
checkpoint_every: 2m
wandb:
  mode: disabled
  project: null
  entity: null
  group: null
  name: null
  tags: null
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: null
  min_epochs: null
  max_steps: 2
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: null
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: false
  use_distributed_sampler: false
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: ocnode.tasks.density.DensityTask
  init_args:
    field:
      class_path: ocnode.nn.Potential
      init_args:
        width: 2
        depth: 1
        rank: 10
        gain: 1.0
    loss:
      class_path: ocnode.flows.OTFlowLoss
      init_args:
        likelihood_weight: 1.0
        transport_weight: 0.01
        hjb_weight: 0.01
        trace_samples: 1
        defect_weight: 5.0
    scaling: unskew
    adapt_steps: true
    scheme:
      class_path: ocnode.numerics.RK4
    steps: 3
    gradient:
      class_path: ocnode.numerics.Backprop
    optimizer:
      class_path: torch.optim.Adam
      init_args:
        lr: 0.01
        betas:
        - 0.9
        - 0.99
        eps: 1.0e-08
        weight_decay: 0.0
        amsgrad: false
        foreach: null
        maximize: false
        capturable: false
        differentiable: false
        fused: null
        decoupled_weight_decay: false
    schedule:
      warmup: 0.02
      decay: 0.7
      floor: 0.0
      stairs: 1
      factor: 0.1
      drops: []
    compile: auto
data:
  class_path: ocnode.datamodules.toy.Toy
  init_args:
    name: moons
    rows: 50
    path: null
    batch_size: 8
    num_workers: 0
