algorithm:
  class_name: Distillation
num_steps_per_env: 4
obs_groups:
  policy:
  - policy
  teacher:
  - teacher
  - policy
policy:
  activation: crelu
  class_name: StudentTeacherRecurrent
  rnn_hidden_dim: 4
  rnn_type: gru
  student_hidden_dims:
  - 6
  - 5
  student_obs_normalization: true
  teacher_hidden_dims:
  - 3
  teacher_obs_normalization: true
  teacher_recurrent: true
save_interval: 1
