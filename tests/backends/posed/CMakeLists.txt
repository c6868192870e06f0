# The OpenCL CPU posing as GPUs that the tests cannot have. It is not installed.
if(NOT SYCLONE_SYCL OR SYCLONE_AMD_ARCHITECTURE)
  return()
endif()
syclone_record_layer(${CMAKE_CURRENT_SOURCE_DIR} backends/gpu)
set(matrix ${PROJECT_SOURCE_DIR}/src/backends/gpu/matrix)
syclone_sycl_module(syclone_backend_posed ${PROJECT_BINARY_DIR}/posed/libsyclone_backend_posed.so
                    UNITS Wmma,Mfma,Xmx8,Xmx16
                    SOURCES ${matrix}/gemm.cpp ${matrix}/outer.cpp ${matrix}/attention.cpp
                            ${CMAKE_CURRENT_SOURCE_DIR}/device.cpp
                    FLAGS "-DSYCLONE_JOINT_MATRIX=\"${CMAKE_CURRENT_SOURCE_DIR}/emulation.hpp\""
                    LIBRARIES -lsyclone_backend_sycl)
add_dependencies(syclone_backend_posed syclone_backend_sycl)
