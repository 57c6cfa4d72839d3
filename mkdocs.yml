site_name: PointLens
theme:
  name: readthedocs
  highlightjs: false # which would load from another host
nav:
  - index.md
  - tutorial.md
  - Guides:
      - api.md
      - command.md
      - own-models.md
      - detectors.md
      - answers.md
      - repair.md
      - methods.md
      - reports.md
      - pictures.md
      - files.md
      - checkpoints.md
      - training.md
      - data.md
      - scaling.md
      - smoothing.md
      - comparators.md
  - Measurements:
      - pretrained.md
      - results.md
      - performance.md
  - reference.md
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_source: false
            show_root_toc_entry: false
            heading_level: 4
            docstring_options: { warn_missing_types: false }
