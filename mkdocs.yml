site_name: linmod
site_description: Linear regression that is right to the last digit, fast, and clear about what a fit shows
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options: {show_source: false, show_root_heading: true, show_root_full_path: false, show_bases: false, members_order: source, heading_level: 3}
nav:
  - index.md
  - tutorial.md
  - Guides: [files.md, standard-errors.md, effects.md, checking.md, choosing.md, large-data.md, reports.md, ecosystem.md, lesson.md]
  - Reference: [formulas.md, command.md, api.md, methods.md, coming-from.md, benchmarks.md]
  - Project: [architecture.md, changelog.md]
