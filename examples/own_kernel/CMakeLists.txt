cmake_minimum_required(VERSION 3.25)
project(own_kernel LANGUAGES CXX)

find_package(nibblebench 0.1 REQUIRED)

add_executable(own_kernel own_kernel.cpp)
target_link_libraries(own_kernel PRIVATE nibblebench::benchmarks)
