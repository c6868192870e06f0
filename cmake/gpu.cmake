# The sycl and cuda modules. DPC++ compiles the same kernel files for both.
find_program(SYCLONE_DPCPP icpx REQUIRED)
cmake_path(GET SYCLONE_DPCPP PARENT_PATH toolchain)
cmake_path(GET toolchain PARENT_PATH toolchain)

set(dpcpp ${SYCLONE_DPCPP} -std=c++20 -fsycl -O3 -DNDEBUG -fp-model=precise -Wall -Wextra
          -Wno-missing-field-initializers -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include)
set(conda_triple x86_64-conda-linux-gnu)
if(EXISTS ${toolchain}/${conda_triple}/sysroot)
  list(APPEND dpcpp -target ${conda_triple} --gcc-toolchain=${toolchain}
                    --sysroot=${toolchain}/${conda_triple}/sysroot)
endif()

set(gpu_dir ${PROJECT_BINARY_DIR}/gpu)
file(GLOB kernel_sources CONFIGURE_DEPENDS src/kernels/gpu/*.cpp)
file(GLOB portable_headers CONFIGURE_DEPENDS src/kernels/portable/*.hpp)
# Most of a small file's time goes into SYCL's header, so the portable kernels share a few files.
set(bundles 0 1 2 3)
foreach(header IN LISTS portable_headers)
  cmake_path(GET header STEM name)
  list(POP_FRONT bundles bundle)
  list(APPEND bundles ${bundle})
  string(APPEND includes_${bundle} "#include \"kernels/portable/${name}.hpp\"\n")
  string(APPEND lists_${bundle} " && register_kernels(portable::${name}_kernels{})")
endforeach()
foreach(bundle IN LISTS bundles)
  set(includes "${includes_${bundle}}")
  set(lists "${lists_${bundle}}")
  configure_file(src/kernels/gpu/portable.cpp.in ${gpu_dir}/portable_${bundle}.cpp @ONLY)
  list(APPEND kernel_sources ${gpu_dir}/portable_${bundle}.cpp)
endforeach()

# Compiles `source` with the remaining arguments as flags, and names the result in `result`.
function(compile_sycl result source extension)
  cmake_path(GET source STEM name)
  set(output ${gpu_dir}/${name}.${extension})
  add_custom_command(OUTPUT ${output}
                     COMMAND ${dpcpp} ${ARGN} -MD -MF ${output}.d -MT ${output} ${source} -o ${output}
                     DEPENDS ${source} DEPFILE ${output}.d VERBATIM)
  set(${result} ${output} PARENT_SCOPE)
endfunction()

if(SYCLONE_SYCL)
  foreach(source IN LISTS kernel_sources ITEMS ${PROJECT_SOURCE_DIR}/src/devices/sycl/device.cpp)
    compile_sycl(object ${source} o -c -fPIC)
    list(APPEND sycl_objects ${object})
  endforeach()
  set(sycl_module ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libsyclone_sycl.so)
  list(JOIN CMAKE_INSTALL_RPATH ":" rpath)
  if(NOT SKBUILD)
    string(APPEND rpath ":${toolchain}/lib")
  endif()
  # One image for each kernel, so that a run compiles only what it launches. The module's calls
  # into libsyclone are bound when that loads it, so a change to an op does not link it again.
  add_custom_command(OUTPUT ${sycl_module}
                     COMMAND ${dpcpp} -shared -fsycl-device-code-split=per_kernel -static-intel
                             -fsycl-max-parallel-link-jobs=2 ${sycl_objects}
                             -L${CMAKE_LIBRARY_OUTPUT_DIRECTORY} -lsyclone -Wl,-rpath,${rpath} -o ${sycl_module}
                     DEPENDS ${sycl_objects} VERBATIM)
  add_custom_target(syclone_sycl ALL DEPENDS ${sycl_module})
  add_dependencies(syclone_sycl syclone)
  install(PROGRAMS ${sycl_module} DESTINATION lib)
endif()

# Shows that the kernels compile for AMD. Running them would need ROCm's maths library and runtime.
foreach(source IN LISTS kernel_sources)
  compile_sycl(assembly ${source} gfx942.s -fsycl-targets=amdgcn-amd-amdhsa
               -Xsycl-target-backend --offload-arch=gfx942 -nogpulib
               -fsycl-device-only -fsycl-device-obj=asm -S -Xclang -mlink-builtin-bitcode
               -Xclang ${toolchain}/lib/clc/remangled-l64-signed_char.libspirv-amdgcn-amd-amdhsa.bc)
  list(APPEND amd_assemblies ${assembly})
endforeach()
add_custom_target(amd_kernels DEPENDS ${amd_assemblies})

if(SYCLONE_CUDA_ARCHITECTURES)
  find_program(SYCLONE_PTXAS ptxas HINTS ${toolchain}/bin NO_DEFAULT_PATH REQUIRED)
  find_program(SYCLONE_FATBINARY fatbinary HINTS ${toolchain}/bin NO_DEFAULT_PATH REQUIRED)
  find_path(SYCLONE_CUDA_INCLUDE cuda.h HINTS ${toolchain}/targets/x86_64-linux/include
            NO_DEFAULT_PATH REQUIRED)

  # A kernel's struct must stay its one parameter, and all that reads it must be inlined, or the
  # struct is copied to the stack. The vectoriser would take minutes over a tile's sums.
  set(oldest 80)
  set(ptx_flags
      -fsycl-targets=nvptx64-nvidia-cuda
      --cuda-path=${toolchain} -Wno-unknown-cuda-version -fsycl-device-only -fsycl-device-obj=asm -S
      -Xclang -mlink-builtin-bitcode
      -Xclang ${toolchain}/lib/clc/remangled-l64-signed_char.libspirv-nvptx64-nvidia-cuda.bc
      -Xclang -mlink-builtin-bitcode -Xclang ${toolchain}/nvvm/libdevice/libdevice.10.bc
      -fno-sycl-dead-args-optimization -fno-sycl-decompose-functor
      -fno-slp-vectorize
      -mllvm -force-attribute=alwaysinline -mllvm -enable-global-offset=false)

  foreach(source IN LISTS kernel_sources)
    compile_sycl(ptx ${source} ptx ${ptx_flags} -Xsycl-target-backend --cuda-gpu-arch=sm_${oldest})
    cmake_path(GET source STEM name)
    file(STRINGS ${source} mentions_hopper REGEX SYCLONE_HOPPER)
    set(parts ${ptx})
    set(images --image3=kind=ptx,sm=${oldest},file=${ptx})
    foreach(architecture IN LISTS SYCLONE_CUDA_ARCHITECTURES)
      set(assembly ${ptx})
      if(architecture EQUAL 90 AND mentions_hopper)
        set(architecture 90a)
        compile_sycl(assembly ${source} hopper.ptx ${ptx_flags} -DSYCLONE_HOPPER
                     -Xsycl-target-backend --cuda-gpu-arch=sm_90a)
      endif()
      if(NOT architecture MATCHES "^8.$")
        set(enabled ${gpu_dir}/${name}.sm_${architecture}.ptx)
        set(script ${PROJECT_SOURCE_DIR}/cmake/enable_sm90.cmake)
        add_custom_command(OUTPUT ${enabled}
                           COMMAND ${CMAKE_COMMAND} -DFROM=${assembly} -DTO=${enabled} -P ${script}
                           DEPENDS ${assembly} ${script} VERBATIM)
        set(assembly ${enabled})
      endif()
      set(cubin ${gpu_dir}/${name}.sm_${architecture}.cubin)
      add_custom_command(OUTPUT ${cubin}
                         COMMAND ${SYCLONE_PTXAS} -arch=sm_${architecture} ${assembly} -o ${cubin}
                         DEPENDS ${assembly} VERBATIM)
      list(APPEND parts ${cubin})
      list(APPEND images --image3=kind=elf,sm=${architecture},file=${cubin})
    endforeach()
    set(fatbin ${gpu_dir}/${name}.fatbin)
    add_custom_command(OUTPUT ${fatbin}
                       COMMAND ${SYCLONE_FATBINARY} --64 --compress-all --create=${fatbin} ${images}
                       DEPENDS ${parts} VERBATIM)
    list(APPEND fatbins ${fatbin})
    string(APPEND embedded "SYCLONE_EMBED(${name}_image, \"${fatbin}\")\n")
    string(APPEND image_list "${name}_image, ")
  endforeach()
  configure_file(src/devices/cuda/images.cpp.in ${gpu_dir}/images.cpp @ONLY)
  set_source_files_properties(${gpu_dir}/images.cpp PROPERTIES OBJECT_DEPENDS "${fatbins}")

  file(GLOB cuda_sources CONFIGURE_DEPENDS src/devices/cuda/*.cpp)
  add_library(syclone_cuda MODULE ${cuda_sources} ${gpu_dir}/images.cpp)
  target_include_directories(syclone_cuda PRIVATE src)
  target_include_directories(syclone_cuda SYSTEM PRIVATE ${SYCLONE_CUDA_INCLUDE})
  target_link_libraries(syclone_cuda PRIVATE syclone older_libstdcxx ${CMAKE_DL_LIBS})
  install(TARGETS syclone_cuda LIBRARY DESTINATION lib)
endif()
