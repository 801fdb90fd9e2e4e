actor:
  activation: mish
  class_name: MLPModel
  distribution_cfg:
    class_name: HeteroscedasticGaussianDistribution
    std_range:
    - 0.3
    - 0.9
  hidden_dims:
  - 6
  - 5
  obs_normalization: true
algorithm:
  class_name: PPO
  rnd_cfg: null
critic:
  class_name: MLPModel
  hidden_dims:
  - 1
num_steps_per_env: 4
obs_groups:
  actor:
  - policy
  critic:
  - policy
save_interval: 1
