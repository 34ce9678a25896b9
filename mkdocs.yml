site_name: Tunewell
site_description: An auto-tuning tensor compiler for CPUs, with a schedule database that a team shares
site_dir: build/manual
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false  # It would come from another site.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - benchmarks.md
  - Guide:
      - guide/tuning.md
      - guide/running.md
      - guide/standing-in.md
      - guide/dynamic.md
      - guide/quantised.md
      - guide/generating.md
      - guide/deploying.md
      - guide/database.md
      - guide/service.md
      - guide/jobs.md
      - guide/dashboard.md
      - guide/onnxruntime.md
      - guide/te.md
      - guide/graph.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/settings.md
      - reference/report.md
      - reference/http.md
      - reference/operators.md
      - reference/arithmetic.md
      - reference/graph-operators.md
      - reference/records.md
      - reference/limits.md
      - reference/formats.md
      - reference/glossary.md
  - Design:
      - design/architecture.md
      - design/contributing.md
      - design/passes.md
      - design/partitioning.md
      - design/attention.md
      - design/inner-product.md
      - design/integers.md
      - design/generation.md
      - design/schedules.md
      - design/runtime.md
      - design/tuner.md
      - design/service.md
      - design/fuzzing.md
