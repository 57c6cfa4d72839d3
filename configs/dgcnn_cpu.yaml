# The short recipe behind pretrained:dgcnn.
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 2
model:
  class_path: lightning_modules.DGCNNClassifier
  init_args:
    dropout: 0.4
    recipe: {optimizer: adamw, lr: 0.002, weight_decay: 0.05, schedule: one_cycle, label_smoothing: 0.1}
data:
  class_path: datamodules.ModelNet40
  init_args:
    point_schedule: {0: 256, 14: 512, 26: 1024}
    augmentation: {scale: [0.75, 1.33], per_axis: true, shift: 0.05}
explain:
  every_n_epochs: 10
