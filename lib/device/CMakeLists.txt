nibblebench_library(device
  SOURCES device.cpp cpu/cpu_device.cpp
  PUBLIC nibblebench::core
  PRIVATE OpenMP::OpenMP_CXX
  CUDA_SOURCES cuda/cuda_device.cpp cuda/fill_random.cu cuda/status.cpp)
