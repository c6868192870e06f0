cmake_minimum_required(VERSION 3.26)
project(syclone VERSION 0.1.0 LANGUAGES CXX)

option(SYCLONE_SYCL "Build the sycl module (needs DPC++)" OFF)
set(SYCLONE_AMD_ARCHITECTURE "" CACHE STRING
    "Build the sycl module for this GPU, such as gfx90a, and not as SPIR-V (needs ROCm's device libraries)")
set(SYCLONE_CUDA_ARCHITECTURES "" CACHE STRING
    "Build the cuda module with cubins for these GPUs, such as 80;90 (needs DPC++ and ptxas)")
option(SYCLONE_PYTHON "Build the Python extension" OFF)
option(SYCLONE_ORT "Build the plugin for ONNX Runtime (needs its headers, of 1.24 or later)" OFF)
option(SYCLONE_TESTS "Build the C++ tests" OFF)
option(SYCLONE_UNITY "Compile the files of each folder as one" ON)

set(SYCLONE_SANITIZE "" CACHE STRING
    "Build with these sanitizers; with fuzzer-no-link, also the fuzzer (needs Clang)")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
find_program(SYCLONE_CCACHE ccache)
if(SYCLONE_CCACHE)
  # Depend mode spares a run of the preprocessor. The sloppiness lets it cache precompiled headers.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${SYCLONE_CCACHE} depend_mode=true sloppiness=pch_defines,time_macros)
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-psabi)
# GCC otherwise spends a tenth of its time collecting garbage, to save a few hundred megabytes.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options(--param=ggc-min-heapsize=800000)
endif()

if(SYCLONE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG")
  # ONNX leaves the result of a cast that is out of range undefined.
  add_compile_options(-fsanitize=${SYCLONE_SANITIZE} -fno-sanitize=float-cast-overflow
                      -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${SYCLONE_SANITIZE})
endif()

# Inside a wheel, the environment's own libraries lie above site-packages/syclone/lib.
if(SKBUILD)
  list(APPEND CMAKE_INSTALL_RPATH "$ORIGIN/../../../..")
endif()

include(cmake/library.cmake)
add_subdirectory(src)
if(SYCLONE_PYTHON)
  include(cmake/python.cmake)
endif()
if(SYCLONE_ORT)
  include(cmake/onnxruntime.cmake)
endif()
if(SYCLONE_TESTS)
  add_subdirectory(tests/cpp)
  syclone_add_backends(${PROJECT_SOURCE_DIR}/tests/backends)
endif()
if(SYCLONE_SANITIZE)
  add_subdirectory(tests/sanitize)
endif()

get_property(layers GLOBAL PROPERTY SYCLONE_LAYERS)
file(CONFIGURE OUTPUT layers.txt CONTENT "${layers}")
