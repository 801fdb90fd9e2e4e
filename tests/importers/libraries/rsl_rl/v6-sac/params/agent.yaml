actor:
  activation: relu
  class_name: MLPModel
  distribution_cfg:
    action_range:
    - - -2.0
      - 0.0
    - - 1.0
      - 3.0
    class_name: SquashedGaussianDistribution
    std_range:
    - 0.05
    - 2.0
  hidden_dims:
  - 6
  - 5
  obs_normalization: true
algorithm:
  class_name: SAC
  critic_loss_type: mse
  num_warmup_transitions: 8
  replay_buffer_capacity: 64
critic:
  class_name: QMLPModel
  hidden_dims:
  - 1
num_steps_per_env: 4
obs_groups:
  actor:
  - policy
  critic:
  - policy
save_interval: 1
