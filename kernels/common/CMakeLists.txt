nibblebench_library(common
  SOURCES product_check.cpp cpu/panel_gemm.cpp cpu/panel_schedule.cpp cpu/product_judge.cpp
    pipeline/choose.cpp pipeline/estimate.cpp pipeline/tiling.cpp
  PUBLIC nibblebench::device
  PRIVATE hwy::hwy OpenMP::OpenMP_CXX
  CUDA_SOURCES cuda/cublas.cpp cuda/product_judge.cu cuda/tensor_map.cpp
  CUDA_PRIVATE CUDA::cublas CUDA::cublasLt)
