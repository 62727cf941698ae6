# An outside project that fetches the source from REPOSITORY at COMMIT, and builds the engine example with it.
cmake_minimum_required(VERSION 3.25)
project(fetching LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(nibblebench GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
FetchContent_MakeAvailable(nibblebench)
if(NOT TARGET nibblebench::nibblebench OR TARGET nibblebench_tests)
  message(FATAL_ERROR "a project that fetches nibblebench should get its program, and not its tests")
endif()

add_subdirectory(${nibblebench_SOURCE_DIR}/examples/engine engine)
