# A small detector on generated street scans, with no download.
trainer:
  max_epochs: 5
model:
  class_path: lightning_modules.PillarDetector
data:
  class_path: datamodules.StreetScans
explain:
  shapes: 1
  every_n_epochs: 5
