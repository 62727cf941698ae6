nibblebench_family(w4a16
  SOURCES
    awq/plan.cpp awq/weights.cpp marlin/plan.cpp tiled/plan.cpp tiled/style.cpp
    family.cpp variants.cpp weights.cpp
    cpu/gemm.cpp
  CUDA_SOURCES
    awq/kernels.cu awq/variant.cpp marlin/kernels.cu marlin/variant.cpp tiled/add_slots.cu
    cuda/setup.cu)
