format: jb-book
root: index
parts:
  - caption: The studies
    chapters:
      - file: tpu_vs_v100
      - file: p100_vs_1080ti
      - file: mixed_precision
      - file: paradnn
  - caption: How it is done
    chapters:
      - file: method
      - file: bibliography
  - caption: Guide
    chapters:
      - file: guide/running
      - file: guide/measuring
      - file: guide/results
      - file: guide/developing
