nibblebench_library(io
  SOURCES files.cpp json.cpp safetensors.cpp
  PUBLIC nibblebench::core
  PRIVATE nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
