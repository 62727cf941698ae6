nibblebench_kernels(check
  HEADERS product_check.hpp
  SOURCES product_check.cpp cpu/compare.cpp
  PRIVATE nibblebench::quantize
  CUDA_SOURCES cuda/compare.cu cuda/gating.cu
  CUDA_PRIVATE nibblebench::cublas)
