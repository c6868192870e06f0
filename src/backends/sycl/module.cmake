# syclone_sycl_module(TARGET FILE [AMD architecture] [UNITS units] SOURCES files... [FLAGS flags...]
#                     [LIBRARIES flags...])
# has DPC++ make a shared library, with SPIR-V unless AMD names a GPU. UNITS are those of
# gpu/matrix.hpp, with commas, and by default all that the target has.
function(syclone_sycl_module target file)
  cmake_parse_arguments(PARSE_ARGV 2 module "" "AMD;UNITS" "SOURCES;FLAGS;LIBRARIES")
  set(units Xmx8,Xmx16)
  set(code "")
  if(module_AMD)
    find_path(SYCLONE_ROCM_BITCODE ocml.bc HINTS ${SYCLONE_TOOLCHAIN}/lib ENV ROCM_PATH /opt/rocm
              PATH_SUFFIXES amdgcn/bitcode REQUIRED)
    set(code -fsycl-targets=amdgcn-amd-amdhsa -Xsycl-target-backend --offload-arch=${module_AMD}
             --rocm-device-lib-path=${SYCLONE_ROCM_BITCODE})
    # As on NVIDIA's GPUs, a kernel's struct must be read in place. The bound on a work-group leaves a
    # work-item 256 registers. With more, LLVM makes illegal use of the matrix cores' own.
    list(APPEND module_FLAGS -DSYCLONE_AMD=amd_gpu_${module_AMD} -fno-sycl-decompose-functor
                             -fno-slp-vectorize -mllvm -force-attribute=alwaysinline
                             -Xclang -default-function-attr -Xclang amdgpu-flat-work-group-size=1,512)
    # LLVM underestimates a jump's length for gfx1100, and would leave some too long for their field.
    list(APPEND module_LIBRARIES -mllvm -amdgpu-s-branch-bits=15)
    # DPC++ has joint_matrix for no other.
    set(units "")
    if(module_AMD STREQUAL gfx90a)
      set(units Mfma)
    endif()
  endif()
  if(module_UNITS)
    set(units ${module_UNITS})
  endif()

  foreach(source IN LISTS module_SOURCES)
    # The host's side of these files only submits kernels.
    syclone_compile_sycl(object ${source} ${target}.o -c -fPIC -Xarch_host -O1 ${code} ${module_FLAGS}
                         -fno-sycl-id-queries-fit-in-int -DSYCLONE_MATRIX_UNITS=${units})
    list(APPEND objects ${object})
  endforeach()

  cmake_path(GET file FILENAME name)
  list(JOIN CMAKE_INSTALL_RPATH ":" rpath)
  if(NOT SKBUILD)
    string(APPEND rpath ":${SYCLONE_TOOLCHAIN}/lib")
  endif()
  # One image for each kernel, so that a run compiles or loads only what it launches. The module's
  # calls into libsyclone are bound when that loads it, so a change to an op does not link it again.
  add_custom_command(OUTPUT ${file}
                     COMMAND ${SYCLONE_DPCPP_COMMAND} ${code} -shared -static-intel
                             -fsycl-device-code-split=per_kernel -fsycl-max-parallel-link-jobs=2
                             -Wl,-soname,${name}
                             ${objects} -L${CMAKE_LIBRARY_OUTPUT_DIRECTORY} -lsyclone
                             ${module_LIBRARIES} -Wl,-rpath,${rpath} -o ${file}
                     DEPENDS ${objects} VERBATIM)
  add_custom_target(${target}_objects DEPENDS ${objects})
  add_custom_target(${target} DEPENDS ${file})
  add_dependencies(${target} syclone ${target}_objects)
endfunction()
