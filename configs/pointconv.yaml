# PointConv, by its published recipe but without normals.
trainer:
  max_epochs: 400
model:
  class_path: lightning_modules.PointConvClassifier
  init_args:
    recipe: {optimizer: sgd, lr: 0.01, momentum: 0.9, weight_decay: 0, schedule: step, step_epochs: 30, step_factor: 0.7}
data:
  class_path: datamodules.ModelNet40
  init_args:
    num_points: 1024
    augmentation: {scale: [0.6667, 1.5], shift: 0.2, point_dropout: 0.875}
explain:
  methods: [rank, igos, mask_only, ig_only, gradcam, random]
  shapes: 4
  every_n_epochs: 20
