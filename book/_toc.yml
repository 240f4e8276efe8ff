format: jb-book
root: index
parts:
  - caption: The studies
    chapters:
      - file: tpu_vs_v100
      - file: cpu_gpu_tpu
      - file: p100_vs_1080ti
      - file: mixed_precision
      - file: paradnn
      - file: claims
      - file: your_model
  - caption: How it is done
    chapters:
      - file: method
      - file: bibliography
  - caption: Guide
    chapters:
      - file: guide/running
      - file: guide/measuring
      - file: guide/advice
      - file: guide/elsewhere
      - file: guide/results
      - file: guide/developing
