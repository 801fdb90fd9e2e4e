algorithm:
  class_name: Distillation
num_steps_per_env: 4
obs_groups:
  student:
  - policy
  teacher:
  - teacher
  - policy
save_interval: 1
student:
  activation: relu
  class_name: MLPModel
  hidden_dims:
  - 6
  - 5
  noise_std_type: log
  obs_normalization: true
  state_dependent_std: true
  stochastic: true
teacher:
  activation: elu
  class_name: MLPModel
  hidden_dims:
  - 6
  - 5
  obs_normalization: true
  stochastic: true
