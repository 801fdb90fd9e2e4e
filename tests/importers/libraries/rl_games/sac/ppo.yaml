params:
  algo: {name: sac}
  model: {name: soft_actor_critic}
  network:
    name: soft_actor_critic
    separate: true
    space:
      continuous:
        mu_activation: None
        sigma_activation: None
        fixed_sigma: true
        mu_init: {name: default}
        sigma_init: {name: default}
    mlp:
      units: [6, 4]
      activation: relu
      initializer: {name: default}
    log_std_bounds: [-5, 2]
  config: {env_name: made_up, normalize_input: true, normalize_value: true}
