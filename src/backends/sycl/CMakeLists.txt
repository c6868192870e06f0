# The sycl module: the kernels for any GPU, as SPIR-V or as machine code for one of AMD's.
syclone_record_layer(${CMAKE_CURRENT_SOURCE_DIR} backends/gpu)
if(NOT SYCLONE_SYCL)
  return()
endif()

include(module.cmake)
set(sources ${portable_bundles} ${gpu_bundles} ${matrix_bundles}
            ${CMAKE_CURRENT_SOURCE_DIR}/device.cpp ${CMAKE_CURRENT_SOURCE_DIR}/queue.cpp)
set(module ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libsyclone_backend_sycl.so)
if(SYCLONE_AMD_ARCHITECTURE)
  syclone_sycl_module(syclone_backend_sycl ${module} AMD ${SYCLONE_AMD_ARCHITECTURE} SOURCES ${sources})
else()
  syclone_sycl_module(syclone_backend_sycl ${module} SOURCES ${sources} ${direct_bundles})
endif()
set_target_properties(syclone_backend_sycl PROPERTIES EXCLUDE_FROM_ALL OFF)
install(PROGRAMS ${module} DESTINATION lib)

# What tools/offline inspects.
foreach(architecture IN ITEMS gfx90a gfx942 gfx1100)
  syclone_sycl_module(offline_${architecture} ${PROJECT_BINARY_DIR}/offline/${architecture}.so
                      AMD ${architecture} SOURCES ${sources})
endforeach()
syclone_sycl_module(offline_quick ${PROJECT_BINARY_DIR}/offline/quick.so AMD gfx90a
                    SOURCES ${matrix_bundles})
