algorithm:
  class_name: Distillation
empirical_normalization: true
num_steps_per_env: 4
policy:
  activation: tanh
  class_name: StudentTeacherRecurrent
  rnn_hidden_dim: 4
  student_hidden_dims:
  - 6
  - 5
  teacher_hidden_dims:
  - 3
save_interval: 1
