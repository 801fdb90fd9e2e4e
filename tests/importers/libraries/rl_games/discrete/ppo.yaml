params:
  algo: {name: a2c_discrete}
  model: {name: discrete_a2c}
  network:
    name: actor_critic
    separate: false
    space: {discrete: null}
    mlp:
      units: [6, 4]
      activation: relu
      initializer: {name: default}
  config: {env_name: made_up, normalize_input: false, normalize_value: true}
