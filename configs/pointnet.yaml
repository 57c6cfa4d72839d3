# PointNet with both T-Nets, by its published recipe.
trainer:
  max_epochs: 200
model:
  class_path: lightning_modules.PointNetClassifier
  init_args:
    orthogonality: 0.001
    recipe: {optimizer: adam, lr: 0.001, weight_decay: 0.0001, schedule: step, step_epochs: 20, step_factor: 0.7}
data:
  class_path: datamodules.ModelNet40
  init_args:
    num_points: 1024
    augmentation: {scale: [0.8, 1.25], shift: 0.1, point_dropout: 0.875}
explain:
  methods: [rank, igos, mask_only, ig_only, gradcam, random]
  shapes: 4
  every_n_epochs: 40
