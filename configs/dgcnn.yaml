# DGCNN, by its published recipe.
trainer:
  max_epochs: 250
model:
  class_path: lightning_modules.DGCNNClassifier
  init_args:
    recipe: {optimizer: sgd, lr: 0.1, momentum: 0.9, weight_decay: 0.0001, schedule: cosine, min_lr: 0.001, label_smoothing: 0.2}
data:
  class_path: datamodules.ModelNet40
  init_args:
    num_points: 1024
    augmentation: {scale: [0.6667, 1.5], per_axis: true, shift: 0.2}
explain:
  methods: [rank, igos, mask_only, ig_only, gradcam, random]
  shapes: 4
  every_n_epochs: 25
