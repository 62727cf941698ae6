nibblebench_kernels(linear
  HEADERS family.hpp linear.hpp mlp.hpp recipe.hpp
  SOURCES linear.cpp mlp.cpp problem.cpp recipe.cpp step.cpp cpu/backend.cpp
  PUBLIC nibblebench::quantize
  PRIVATE nibblebench::dense nibblebench::gemm
  CUDA_SOURCES cuda/backend.cpp cuda/library_product.cpp cuda/stages.cpp
  CUDA_PRIVATE nibblebench::cublas)
nibblebench_workload(linear SOURCES check.cpp family.cpp mlp_family.cpp PRIVATE nibblebench::dense nibblebench::gemm CUDA_SOURCES cuda/check.cu)
