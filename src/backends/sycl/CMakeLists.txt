# The sycl module: the kernels for any GPU, as SPIR-V.
syclone_record_layer(${CMAKE_CURRENT_SOURCE_DIR} backends/gpu)
if(NOT SYCLONE_SYCL)
  return()
endif()

set(kernels ${portable_bundles} ${gpu_bundles} ${gpu_tiled_bundles})
foreach(source IN LISTS kernels ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/device.cpp)
  # The host's side of these files only submits kernels.
  syclone_compile_sycl(object ${source} o -c -fPIC -Xarch_host -O1)
  list(APPEND objects ${object})
endforeach()

set(module ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libsyclone_backend_sycl.so)
list(JOIN CMAKE_INSTALL_RPATH ":" rpath)
if(NOT SKBUILD)
  string(APPEND rpath ":${SYCLONE_TOOLCHAIN}/lib")
endif()
# One image for each kernel, so that a run compiles only what it launches. The module's calls into
# libsyclone are bound when that loads it, so a change to an op does not link it again.
add_custom_command(OUTPUT ${module}
                   COMMAND ${SYCLONE_DPCPP_COMMAND} -shared -fsycl-device-code-split=per_kernel
                           -static-intel -fsycl-max-parallel-link-jobs=2 ${objects}
                           -L${CMAKE_LIBRARY_OUTPUT_DIRECTORY} -lsyclone -Wl,-rpath,${rpath} -o ${module}
                   DEPENDS ${objects} VERBATIM)
add_custom_target(syclone_sycl_objects DEPENDS ${objects})
add_custom_target(syclone_backend_sycl ALL DEPENDS ${module})
add_dependencies(syclone_backend_sycl syclone syclone_sycl_objects)
install(PROGRAMS ${module} DESTINATION lib)

# Shows that the kernels compile for AMD. Running them would need ROCm's maths library and runtime.
foreach(source IN LISTS kernels)
  syclone_compile_sycl(assembly ${source} gfx942.s -fsycl-targets=amdgcn-amd-amdhsa
    -Xsycl-target-backend --offload-arch=gfx942 -nogpulib
    -fsycl-device-only -fsycl-device-obj=asm -S -Xclang -mlink-builtin-bitcode
    -Xclang ${SYCLONE_TOOLCHAIN}/lib/clc/remangled-l64-signed_char.libspirv-amdgcn-amd-amdhsa.bc)
  list(APPEND amd_assemblies ${assembly})
endforeach()
add_custom_target(amd_kernels DEPENDS ${amd_assemblies})
