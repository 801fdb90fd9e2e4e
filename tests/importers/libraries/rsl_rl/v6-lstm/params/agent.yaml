actor:
  activation: lrelu
  class_name: RNNModel
  distribution_cfg:
    class_name: GaussianDistribution
    std_type: log
  hidden_dims:
  - 6
  - 5
  obs_normalization: true
  rnn_hidden_dim: 4
  rnn_num_layers: 2
  rnn_type: lstm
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
