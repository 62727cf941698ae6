nibblebench_library(gbench
  SOURCES fixture.cpp flags.cpp interrupt.cpp progress.cpp reporters.cpp results_file.cpp row.cpp runner.cpp
  PUBLIC nibblebench::harness
  PRIVATE nibblebench::io benchmark::benchmark)
