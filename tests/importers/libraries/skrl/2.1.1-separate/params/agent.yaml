seed: 1
models:
  separate: true
  policy:
    class: GaussianMixin
    network:
    - name: a
      input: OBSERVATIONS
      layers: [6]
      activations: leaky_relu
    - name: b
      input: a
      layers:
      - linear: [4, false]
      - 4
      activations: [gelu, leaky_relu]
    output: ACTIONS
    clip_log_std: false
    min_log_std: -0.3
    max_log_std: 0.2
  value:
    class: DeterministicMixin
    network:
    - name: net
      input: STATES
      layers: [6, 4]
      activations: elu
    output: ONE
memory: {class: RandomMemory, memory_size: 4}
agent:
  class: PPO
  observation_preprocessor: RunningStandardScaler
  state_preprocessor: RunningStandardScaler
  observation_preprocessor_kwargs: {epsilon: 0.1, clip_threshold: 2.0}
  experiment: {write_interval: 0, checkpoint_interval: 0}
trainer: {class: SequentialTrainer, timesteps: 1, close_environment_at_exit: false}
