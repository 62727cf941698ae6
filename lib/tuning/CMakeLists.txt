nibblebench_library(tuning
  SOURCES file.cpp store.cpp
  PUBLIC nibblebench::core
  PRIVATE nlohmann_json::nlohmann_json)
