params:
  algo: {name: a2c_continuous}
  model: {name: continuous_a2c_logstd}
  network:
    name: actor_critic
    separate: false
    space:
      continuous:
        mu_activation: None
        sigma_activation: None
        fixed_sigma: true
        mu_init: {name: default}
        sigma_init: {name: default}
    mlp:
      units: [6, 4]
      activation: elu
      initializer: {name: default}
    rnn: {name: lstm, units: 3, layers: 2, concat_input: true, concat_output: true,
      layer_norm: true}
  config: {env_name: made_up, normalize_input: true, normalize_value: true, clip_actions: false}
  env: {clip_observations: 2.5, clip_actions: 100.0}
