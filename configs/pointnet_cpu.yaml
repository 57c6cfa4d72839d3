# The short recipe behind pretrained:pointnet.
trainer:
  max_epochs: 50
  check_val_every_n_epoch: 2
model:
  class_path: lightning_modules.PointNetClassifier
  init_args:
    dropout: 0.3
    recipe: {optimizer: adamw, lr: 0.0015, weight_decay: 0.05, schedule: one_cycle, label_smoothing: 0.1}
data:
  class_path: datamodules.ModelNet40
  init_args:
    point_schedule: {0: 256, 27: 512, 44: 1024}
    augmentation: {scale: [0.75, 1.33], per_axis: true, shift: 0.05}
explain:
  every_n_epochs: 20
