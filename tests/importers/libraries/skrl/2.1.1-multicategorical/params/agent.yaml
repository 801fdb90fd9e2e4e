seed: 1
models:
  separate: true
  policy:
    class: MultiCategoricalMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers: [6, 4]
      activations: selu
    output: ACTIONS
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
  observation_preprocessor: RunningStandardScaler
  experiment: {write_interval: 0, checkpoint_interval: 0}
trainer: {class: SequentialTrainer, timesteps: 1, close_environment_at_exit: false}
