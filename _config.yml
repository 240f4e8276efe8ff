title: Training hardware, measured
author: The studylib contributors
copyright: "2026"
only_build_toc_files: true
execute:
  execute_notebooks: "off"  # papermill has executed them
parse:
  myst_enable_extensions: [colon_fence, deflist, dollarmath]
sphinx:
  extra_extensions: [studylib.report.offline]
  config:
    html_math_renderer: mathml
    html_context: {default_mode: auto}
    html_copy_source: false
    html_show_sourcelink: false
    myst_heading_anchors: 3
    nb_code_prompt_show: Code
    nb_code_prompt_hide: Hide code
    html_theme_options:
      navbar_persistent: []  # the side bar has the search field
      use_download_button: false
      use_fullscreen_button: false
      home_page_in_toc: true
