models:
  separate: false
  policy:
    hiddens: [6, 4]
    hidden_activation: [elu, elu]
    output_scale: 1.0
    input_shape: Shape.STATES
    clip_actions: false
    min_log_std: -0.3
    max_log_std: 0.2
    clip_log_std: true
    initial_log_std: 0
    output_shape: Shape.ACTIONS
    output_activation: tanh
  value:
    hiddens: [6, 4]
    hidden_activation: [elu, elu]
    output_scale: 1.0
    input_shape: Shape.STATES
    clip_actions: false
    output_shape: Shape.ONE
    output_activation: ''
agent: {state_preprocessor: RunningStandardScaler}
