nibblebench_library(gbench
  SOURCES fixture.cpp flags.cpp interrupt.cpp progress.cpp reporters.cpp row.cpp runner.cpp
  PUBLIC nibblebench::harness
  PRIVATE benchmark::benchmark)
