# The short recipe behind pretrained:pointconv: half the width, and fewer, smaller groups.
trainer:
  max_epochs: 36
  check_val_every_n_epoch: 2
model:
  class_path: lightning_modules.PointConvClassifier
  init_args:
    width: 512
    centres: [256, 64]
    neighbours: [24, 32]
    dropout: 0.4
    recipe: {optimizer: adamw, lr: 0.002, weight_decay: 0.05, schedule: one_cycle, label_smoothing: 0.1}
data:
  class_path: datamodules.ModelNet40
  init_args:
    point_schedule: {0: 512, 14: 896, 32: 1024}
    augmentation: {scale: [0.75, 1.33], per_axis: true, shift: 0.05}
explain:
  every_n_epochs: 12
