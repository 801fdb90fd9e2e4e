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
  activation: tanh
  class_name: RNNModel
  hidden_dims:
  - 6
  - 5
  obs_normalization: true
  rnn_hidden_dim: 4
  rnn_num_layers: 1
  rnn_type: gru
teacher:
  activation: selu
  class_name: MLPModel
  distribution_cfg:
    class_name: BetaDistribution
  hidden_dims:
  - 6
  - 5
  obs_normalization: true
