# The cuda module: the kernels for any GPU and NVIDIA's own, as PTX and cubins, with the host code
# that chooses and launches them. A kernel's folder says what it is compiled for:
#
#   kernels/, and gpu/kernels/   once, for sm_80 and later
#   gpu/matrix/                  the same, in plain SYCL on joint_matrix
#   tokens/                      the same, for the steps of decoding
#   tiled/                       the same on mma.sync, and again for sm_90a on wgmma
#   sm90/                        for sm_90a alone
#   generated/routines.cpp       to PTX alone, for the kernels that are written at run time
syclone_gpu_kernels(nvidia_bundles 5 kernels/*.cpp)
syclone_gpu_kernels(token_bundles 1 tokens/*.cpp)
syclone_gpu_kernels(nvidia_tiled_bundles 1 tiled/*.cpp)
syclone_gpu_kernels(sm90_bundles 1 sm90/*.cpp)
syclone_gpu_kernels(routine_bundle 1 generated/routines.cpp)

if(NOT SYCLONE_CUDA_ARCHITECTURES)
  syclone_record_layer(${CMAKE_CURRENT_SOURCE_DIR} backends/gpu)
  return()
endif()

include(fatbins.cmake)
set(own_flags -include ${CMAKE_CURRENT_SOURCE_DIR}/kernels/instructions.hpp)
set(sm90_flags ${own_flags} -DSYCLONE_HOPPER)

foreach(source IN LISTS portable_bundles gpu_bundles nvidia_bundles token_bundles)
  compile_ptx(ptx ${source} ${oldest} ${own_flags})
  add_fatbin(${source} ${ptx} "")
endforeach()
foreach(source IN LISTS matrix_bundles)
  compile_ptx(ptx ${source} ${oldest} -DSYCLONE_MATRIX_UNITS=Wmma)
  add_fatbin(${source} ${ptx} "")
endforeach()
foreach(source IN LISTS nvidia_tiled_bundles)
  compile_ptx(ptx ${source} ${oldest} ${own_flags})
  compile_ptx(sm90_ptx ${source} 90a ${sm90_flags})
  add_fatbin(${source} ${ptx} ${sm90_ptx})
endforeach()
foreach(source IN LISTS sm90_bundles)
  compile_ptx(sm90_ptx ${source} 90a ${sm90_flags})
  add_fatbin(${source} ${CMAKE_CURRENT_SOURCE_DIR}/empty.ptx ${sm90_ptx})
endforeach()

compile_ptx(routines ${routine_bundle} ${oldest} ${own_flags})

configure_file(images.cpp.in images.cpp @ONLY)
set(images ${CMAKE_CURRENT_BINARY_DIR}/images.cpp)
set_source_files_properties(${images} PROPERTIES OBJECT_DEPENDS "${fatbins};${routines}")

find_path(SYCLONE_CUDA_INCLUDE cuda.h HINTS ${SYCLONE_TOOLCHAIN}/targets/x86_64-linux/include
          NO_DEFAULT_PATH REQUIRED)
syclone_backend(cuda USES backends/gpu)
target_sources(syclone_backend_cuda PRIVATE ${images})
target_link_libraries(syclone_backend_cuda PRIVATE absl::strings)
target_include_directories(syclone_backend_cuda SYSTEM PRIVATE ${SYCLONE_CUDA_INCLUDE})
install(TARGETS syclone_backend_cuda LIBRARY DESTINATION lib)
