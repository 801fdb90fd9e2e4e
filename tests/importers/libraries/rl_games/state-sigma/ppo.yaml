params:
  algo: {name: a2c_continuous}
  model: {name: continuous_a2c_logstd}
  network:
    name: actor_critic
    separate: true
    space:
      continuous:
        mu_activation: tanh
        sigma_activation: None
        fixed_sigma: false
        mu_init: {name: default}
        sigma_init: {name: default}
    mlp:
      units: [6, 4]
      activation: swish
      initializer: {name: default}
  config: {env_name: made_up, normalize_input: true, normalize_value: true, clip_actions: false}
