nibblebench_library(harness
  SOURCES rotation.cpp verify.cpp
  PUBLIC nibblebench::device)
