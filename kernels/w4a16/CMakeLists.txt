nibblebench_family(w4a16
  SOURCES
    family.cpp variants.cpp weights.cpp
    cpu/gemm.cpp
  CUDA_SOURCES
    cuda/setup.cu)
