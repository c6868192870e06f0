# From SYCL to PTX, to cubins, to one fat binary for each bundle of kernels.
find_program(SYCLONE_PTXAS ptxas HINTS ${SYCLONE_TOOLCHAIN}/bin NO_DEFAULT_PATH REQUIRED)
find_program(SYCLONE_FATBINARY fatbinary HINTS ${SYCLONE_TOOLCHAIN}/bin NO_DEFAULT_PATH REQUIRED)
set(oldest 80)

# Compiles `source` for sm_ARCHITECTURE with the remaining arguments as flags. A kernel's struct must
# stay its one parameter, and all that reads it must be inlined, or the struct is copied to the
# stack. The vectoriser would take minutes over a tile's sums.
function(compile_ptx result source architecture)
  syclone_compile_sycl(ptx ${source} compute_${architecture}.ptx ${ARGN}
    -fsycl-targets=nvptx64-nvidia-cuda -Xsycl-target-backend --cuda-gpu-arch=sm_${architecture}
    --cuda-path=${SYCLONE_TOOLCHAIN} -Wno-unknown-cuda-version
    -fsycl-device-only -fsycl-device-obj=asm -S
    -Xclang -mlink-builtin-bitcode
    -Xclang ${SYCLONE_TOOLCHAIN}/lib/clc/remangled-l64-signed_char.libspirv-nvptx64-nvidia-cuda.bc
    -Xclang -mlink-builtin-bitcode -Xclang ${SYCLONE_TOOLCHAIN}/nvvm/libdevice/libdevice.10.bc
    -fno-sycl-dead-args-optimization -fno-sycl-decompose-functor -fno-slp-vectorize
    -mllvm -force-attribute=alwaysinline -mllvm -enable-global-offset=false)
  set(${result} ${ptx} PARENT_SCOPE)
endfunction()

# Packs `ptx`, which the driver can compile for any GPU, with a cubin for each architecture asked
# for. Hopper's is made of `sm90_ptx`, unless that is empty. Adds to the lists of images.cpp.in.
function(add_fatbin source ptx sm90_ptx)
  cmake_path(GET source STEM name)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  set(parts ${ptx})
  set(images --image3=kind=ptx,sm=${oldest},file=${ptx})
  foreach(architecture IN LISTS SYCLONE_CUDA_ARCHITECTURES)
    set(assembly ${ptx})
    if(architecture EQUAL 90 AND sm90_ptx)
      set(architecture 90a)
      set(assembly ${sm90_ptx})
    endif()
    if(NOT architecture MATCHES "^8.$")
      set(enabled ${stem}.sm_${architecture}.ptx)
      set(script ${CMAKE_CURRENT_SOURCE_DIR}/enable_sm90.cmake)
      add_custom_command(OUTPUT ${enabled}
                         COMMAND ${CMAKE_COMMAND} -DFROM=${assembly} -DTO=${enabled} -P ${script}
                         DEPENDS ${assembly} ${script} VERBATIM)
      set(assembly ${enabled})
    endif()
    set(cubin ${stem}.sm_${architecture}.cubin)
    add_custom_command(OUTPUT ${cubin}
                       COMMAND ${SYCLONE_PTXAS} -arch=sm_${architecture} ${assembly} -o ${cubin}
                       DEPENDS ${assembly} VERBATIM)
    list(APPEND parts ${cubin})
    list(APPEND images --image3=kind=elf,sm=${architecture},file=${cubin})
  endforeach()
  add_custom_command(OUTPUT ${stem}.fatbin
                     COMMAND ${SYCLONE_FATBINARY} --64 --compress-all --create=${stem}.fatbin ${images}
                     DEPENDS ${parts} VERBATIM)
  set(fatbins ${fatbins} ${stem}.fatbin PARENT_SCOPE)
  set(embedded "${embedded}SYCLONE_EMBED(${name}, \"${stem}.fatbin\")\n" PARENT_SCOPE)
  set(image_list "${image_list}${name}, " PARENT_SCOPE)
endfunction()
