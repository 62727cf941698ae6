nibblebench_family(w4a16
  SOURCES
    awq/plan.cpp awq/weights.cpp marlin/plan.cpp tiled/plan.cpp tiled/style.cpp
    family.cpp variants.cpp w4a16.cpp weights.cpp
    cpu/gemm.cpp cuda/prescale.cpp cpu/pack.cpp
  CUDA_SOURCES
    awq/kernels.cu awq/variant.cpp marlin/kernels.cu marlin/variant.cpp tiled/add_slots.cu
    cuda/gather.cu cuda/gemm.cpp cuda/gemv.cu cuda/mma.cu cuda/setup.cu cuda/wgmma_sm90.cu)
