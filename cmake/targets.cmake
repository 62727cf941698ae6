# The functions that declare a library, a family or a program.

set(NIBBLEBENCH_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${NIBBLEBENCH_INCLUDE_DIR}/nibblebench)

function(nibblebench_compile_options target)
  # No contraction: host and device code must round alike, so every fused multiply-add is written out.
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off>
    $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr -Xfatbin=-compress-all -Xcompiler=-Wall,-ffp-contract=off>)
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${NIBBLEBENCH_WERROR})
endfunction()

# Files named *_sm90.cu use Hopper's own instructions. The others run on Ampere and later: as machine code on
# sm_8x and sm_90, and through PTX on anything newer.
function(nibblebench_cuda_sources target)
  foreach(source IN LISTS ARGN)
    if(source MATCHES "_sm90\\.cu$")
      set_property(SOURCE ${source} PROPERTY COMPILE_OPTIONS -gencode=arch=compute_90a,code=sm_90a)
    elseif(source MATCHES "\\.cu$")
      set_property(SOURCE ${source} PROPERTY COMPILE_OPTIONS -gencode=arch=compute_80,code=sm_80
        -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_90,code=compute_90)
    endif()
  endforeach()
  target_sources(${target} PRIVATE ${ARGN})
  target_link_libraries(${target} PRIVATE CUDA::cudart_static)
endfunction()

# SIMD kernels inline into huge functions, which take minutes to compile with a check inline at each access. Their
# accesses become calls, and UBSan leaves their pointers to ASan.
function(nibblebench_lighten_sanitizers)
  list(FILTER ARGN INCLUDE REGEX "^cpu/")
  set_property(SOURCE ${ARGN} PROPERTY COMPILE_OPTIONS --param=asan-instrumentation-with-call-threshold=0
    -fno-sanitize-address-use-after-scope -fno-sanitize=null,alignment,object-size,pointer-overflow,vptr)
endfunction()

# target_link_libraries for an installed target, which must not need our dependencies' packages: a shipped one becomes
# the copy of its binary, and one that is only headers drops out.
function(nibblebench_link target scope)
  foreach(item IN LISTS ARGN)
    foreach(name IN LISTS nibblebench_dependencies)
      if(item STREQUAL dependency_${name}_TARGET)
        set(item $<BUILD_INTERFACE:${item}>)
        if(name IN_LIST NIBBLEBENCH_SHIPPED_DEPENDENCIES)
          list(APPEND item $<INSTALL_INTERFACE:nibblebench::third_party_${name}>)
        endif()
      endif()
    endforeach()
    target_link_libraries(${target} ${scope} ${item})
  endforeach()
endfunction()

# A static library nibblebench::NAME from the current folder, whose headers are "nibblebench/NAME/...".
# CUDA_SOURCES and CUDA_PRIVATE apply only to a build with CUDA.
function(nibblebench_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE;CUDA_SOURCES;CUDA_PRIVATE")
  set(target nibblebench_${name})
  add_library(${target} STATIC ${arg_SOURCES})
  add_library(nibblebench::${name} ALIAS ${target})
  set_property(TARGET ${target} PROPERTY EXPORT_NAME ${name})
  set_property(GLOBAL APPEND PROPERTY NIBBLEBENCH_LIBRARIES ${target})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${NIBBLEBENCH_INCLUDE_DIR}/nibblebench/${name} SYMBOLIC)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${NIBBLEBENCH_INCLUDE_DIR}>)
  target_compile_features(${target} PUBLIC cxx_std_20)
  nibblebench_link(${target} PUBLIC ${arg_PUBLIC})
  nibblebench_link(${target} PRIVATE fmt::fmt ${arg_PRIVATE})
  nibblebench_compile_options(${target})
  if(NIBBLEBENCH_HAS_CUDA AND arg_CUDA_SOURCES)
    nibblebench_cuda_sources(${target} ${arg_CUDA_SOURCES})
    target_link_libraries(${target} PRIVATE ${arg_CUDA_PRIVATE})
  endif()
endfunction()

# A family of kernels: a library that an inference engine can link alone.
function(nibblebench_family name)
  nibblebench_library(${name} ${ARGN})
  if(NIBBLEBENCH_PRESET STREQUAL "asan")
    nibblebench_lighten_sanitizers(${ARGN})
  endif()
  nibblebench_link(nibblebench_${name} PUBLIC nibblebench::device nibblebench::common)
  nibblebench_link(nibblebench_${name} PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
endfunction()

# Gives a target of the current folder "nibblebench/git_commit.hpp". A new commit recompiles one three-line file.
function(nibblebench_git_commit target)
  file(CONFIGURE OUTPUT ${NIBBLEBENCH_INCLUDE_DIR}/nibblebench/git_commit.hpp CONTENT [[
#pragma once

namespace nibblebench {

/// The commit that was built, with "-dirty" after uncommitted changes; "unknown" outside a checkout.
const char* git_commit();

}  // namespace nibblebench
]])
  set(source ${CMAKE_CURRENT_BINARY_DIR}/git_commit.cpp)
  add_custom_target(${target}_git_commit BYPRODUCTS ${source} COMMENT "Reading the commit" VERBATIM
    COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DOUTPUT=${source}
      -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/write_git_commit.cmake)
  add_dependencies(${target} ${target}_git_commit)
  target_sources(${target} PRIVATE ${source})
endfunction()
