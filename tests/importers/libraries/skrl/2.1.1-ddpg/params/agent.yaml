seed: 1
models:
  separate: true
  policy:
    class: DeterministicMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers: [6, 4]
      activations: relu
    output: 2 * tanh(ACTIONS)
  target_policy:
    class: DeterministicMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers: [6, 4]
      activations: relu
    output: 2 * tanh(ACTIONS)
  critic:
    class: DeterministicMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers: [6, 4]
      activations: elu
    output: ONE
  target_critic:
    class: DeterministicMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers: [6, 4]
      activations: elu
    output: ONE
memory: {class: RandomMemory, memory_size: 4}
agent:
  class: DDPG
  experiment: {write_interval: 0, checkpoint_interval: 0}
trainer: {class: SequentialTrainer, timesteps: 1, close_environment_at_exit: false}
