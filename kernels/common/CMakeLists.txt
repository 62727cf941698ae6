nibblebench_library(common
  SOURCES product_check.cpp
  PUBLIC nibblebench::device
  PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
