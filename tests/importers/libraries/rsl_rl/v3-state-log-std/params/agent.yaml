algorithm:
  class_name: PPO
num_steps_per_env: 4
obs_groups:
  critic:
  - teacher
  - policy
  policy:
  - policy
policy:
  activation: selu
  actor_hidden_dims:
  - 6
  - 5
  actor_obs_normalization: true
  class_name: ActorCriticRecurrent
  critic_hidden_dims:
  - 3
  critic_obs_normalization: true
  noise_std_type: log
  rnn_hidden_dim: 4
  state_dependent_std: true
save_interval: 1
