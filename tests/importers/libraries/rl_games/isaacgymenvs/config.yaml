task:
  env: {clipObservations: 2.0, clipActions: 1.5}
train:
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
        activation: gelu
        initializer: {name: default}
    config: {env_name: made_up, normalize_input: false, normalize_value: true, clip_actions: false}
    seed: ${...seed}
