nibblebench_family(dense
  SOURCES arguments.cpp dense.cpp family.cpp cpu/gemm.cpp
  CUDA_SOURCES cuda/cublas_gemm.cpp cuda/setup.cu
  CUDA_PRIVATE CUDA::cublas CUDA::cublasLt)
