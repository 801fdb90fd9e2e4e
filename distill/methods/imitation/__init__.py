"""Methods that learn from a teacher or a data set: distillation, cloning and fine-tuning."""
