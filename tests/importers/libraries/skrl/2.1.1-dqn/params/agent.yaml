seed: 1
models:
  separate: true
  q_network:
    class: DeterministicMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers: [6, 4]
      activations: relu
    output: ACTIONS
  target_q_network:
    class: DeterministicMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers: [6, 4]
      activations: relu
    output: ACTIONS
memory: {class: RandomMemory, memory_size: 4}
agent:
  class: DQN
  exploration_scheduler: '0.0'
  observation_preprocessor: RunningStandardScaler
  experiment: {write_interval: 0, checkpoint_interval: 0}
trainer: {class: SequentialTrainer, timesteps: 1, close_environment_at_exit: false}
