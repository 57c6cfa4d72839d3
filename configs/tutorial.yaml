# A very small PointNet on generated shapes, in which every desk has a small floating blob.
trainer:
  max_epochs: 10
model:
  class_path: lightning_modules.PointNetClassifier
  init_args:
    width: 64
    dropout: 0.1
    recipe: {optimizer: adamw, lr: 0.003, schedule: one_cycle}
data:
  class_path: datamodules.GeneratedShapes
  init_args:
    classes: [chair, desk, stool, table]
    shortcut: desk
    train_size: 64
    test_size: 10
    num_points: 256
    batch_size: 16
explain:
  shapes: 0
