# What policy.pt observes and how it drives the joints, in the layout of rl_sar's config files.
# The joints are in the order of the model's actuators: abduction, hip and knee of each leg.
dog:
  dt: 0.005
  decimation: 4
  observations: [ang_vel, gravity_vec, commands, dof_pos, dof_vel, actions]
  ang_vel_scale: 0.25
  dof_vel_scale: 0.05
  default_dof_pos: [0, 0.8, -1.6, 0, 0.8, -1.6, 0, 0.8, -1.6, 0, 0.8, -1.6]
  action_scale: 0.5
  rl_kp: [35, 35, 35, 35, 35, 35, 35, 35, 35, 35, 35, 35]
  rl_kd: [0.8, 0.8, 0.8, 0.8, 0.8, 0.8, 0.8, 0.8, 0.8, 0.8, 0.8, 0.8]
  torque_limits: [24, 24, 24, 24, 24, 24, 24, 24, 24, 24, 24, 24]
