seed: 1
models:
  separate: false
  policy:
    class: GaussianMixin
    network:
    - name: net
      input: STATES
      layers: [6, 4]
      activations: elu
    output: ACTIONS
    min_log_std: -0.3
    max_log_std: 0.2
  value:
    class: DeterministicMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers: [6, 4]
      activations: elu
    output: ONE
memory: {class: RandomMemory, memory_size: 4}
agent:
  class: PPO
  state_preprocessor: RunningStandardScaler
  state_preprocessor_kwargs: null
  experiment: {write_interval: 0, checkpoint_interval: 0}
trainer: {class: SequentialTrainer, timesteps: 1, close_environment_at_exit: false}
