nibblebench_library(io
  SOURCES checkpoint.cpp config_section.cpp disk_space.cpp files.cpp int4_layouts.cpp json.cpp layer_names.cpp layers.cpp
    matrices.cpp model_config.cpp quantization_config.cpp safetensors.cpp shape_presets.cpp shards.cpp
    sweep_file.cpp yaml.cpp
  PUBLIC nibblebench::core
  PRIVATE nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp OpenMP::OpenMP_CXX)
