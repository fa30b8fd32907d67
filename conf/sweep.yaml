# Hydra's config for `ocnode sweep`, which gives it the numbers of the jobs to run.
defaults:
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - _self_

job: ???

hydra:
  output_subdir: null # a job's own config.yaml is its record
  sweep:
    subdir: . # each job makes its own folder
