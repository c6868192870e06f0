# A project of its own, to be cross-compiled: the cpu device without the importer, which needs no
# library for the target. Headers suffice for fmt, Abseil's vector and one of Highway's targets.
cmake_minimum_required(VERSION 3.26)
project(syclone_arm_tests LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(root ${PROJECT_SOURCE_DIR}/../..)

find_path(HIGHWAY_HEADERS hwy/highway.h REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${root}/src/backends/cpu/*.cpp)
set(folders core ir device ops passes runtime onnx/operators)
list(TRANSFORM folders REPLACE ".+" "${root}/src/\\0/*.cpp")
file(GLOB_RECURSE others CONFIGURE_DEPENDS ${folders})
list(FILTER others EXCLUDE REGEX "/ops/text/|/ml/maps")  # They need libraries for text.
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -O2)

add_executable(compare compare.cpp ${kernels} ${others})
target_include_directories(compare PRIVATE ${root}/src ${root}/include)
target_compile_options(compare PRIVATE -Wall -Wno-psabi -idirafter ${HIGHWAY_HEADERS})
target_compile_definitions(compare PRIVATE NDEBUG FMT_HEADER_ONLY HWY_COMPILE_ONLY_STATIC)
target_link_options(compare PRIVATE -static-libstdc++ -static-libgcc)
target_link_libraries(compare PRIVATE Eigen3::Eigen pthread dl)
