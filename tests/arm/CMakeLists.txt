# A project of its own, to be cross-compiled: the cpu device without the importer, which needs no
# library for the target. Highway's headers suffice for a single instruction set.
cmake_minimum_required(VERSION 3.26)
project(syclone_arm_tests LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(root ${PROJECT_SOURCE_DIR}/../..)

find_path(HIGHWAY_HEADERS hwy/highway.h REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
file(GLOB kernels CONFIGURE_DEPENDS ${root}/src/kernels/cpu/*.cpp)
set(folders core graph sparse ops passes devices devices/cpu runtime)
list(TRANSFORM folders REPLACE ".+" "${root}/src/\\0/*.cpp")
file(GLOB others CONFIGURE_DEPENDS ${folders})
list(FILTER others EXCLUDE REGEX "/session.cpp$")
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -O2)

add_executable(compare compare.cpp ${kernels} ${others})
target_include_directories(compare PRIVATE ${root}/src ${root}/include)
target_compile_options(compare PRIVATE -Wall -Wno-psabi -idirafter ${HIGHWAY_HEADERS})
target_compile_definitions(compare PRIVATE NDEBUG HWY_COMPILE_ONLY_STATIC)
target_link_options(compare PRIVATE -static-libstdc++ -static-libgcc)
target_link_libraries(compare PRIVATE Eigen3::Eigen pthread dl)
