nibblebench_family(unpack
  SOURCES unpack.cpp family.cpp cpu/extract.cpp
  CUDA_SOURCES cuda/extract.cu)
