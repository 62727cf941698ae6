nibblebench_family(dense
  SOURCES arguments.cpp dense.cpp family.cpp patch_embedding.cpp patch_family.cpp cpu/gemm.cpp
  CUDA_SOURCES cuda/cublas_gemm.cpp cuda/lt_product.cpp cuda/patch_cublaslt.cpp cuda/patch_gather.cu cuda/setup.cu
  CUDA_PRIVATE CUDA::cublas CUDA::cublasLt)
