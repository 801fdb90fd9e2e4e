params:
  algo: {name: a2c_discrete}
  model: {name: multi_discrete_a2c}
  network:
    name: actor_critic
    separate: false
    space: {multi_discrete: null}
    mlp:
      units: [6, 4]
      activation: tanh
      initializer: {name: default}
  config: {env_name: made_up, normalize_input: true, normalize_value: true}
