# Compiling SYCL kernels. The sycl and cuda modules hold the same files, compiled for other targets.

# syclone_gpu_kernels(RESULT BATCH_SIZE FILES...) joins files into bundles, and names those in
# RESULT. Most of a small file's time goes into SYCL's own header. A header NAME.hpp holds portable
# kernels, and lists them as `portable::NAME_kernels`.
function(syclone_gpu_kernels result batch_size)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  set_property(GLOBAL APPEND PROPERTY SYCLONE_GPU_SOURCES ${files})
  set(bundles "")
  while(files)
    set(includes "")
    set(lists "")
    foreach(place RANGE 1 ${batch_size})
      if(files)
        list(POP_FRONT files file)
        cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/src)
        string(APPEND includes "#include \"${file}\"  // NOLINT(bugprone-suspicious-include)\n")
        if(file MATCHES "([a-z_0-9]+)\\.hpp$")
          string(APPEND lists " && register_kernels(portable::${CMAKE_MATCH_1}_kernels{})")
        endif()
      endif()
    endforeach()
    list(LENGTH bundles number)
    set(bundle ${PROJECT_BINARY_DIR}/gpu/${result}_${number}.cpp)
    configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/bundle.cpp.in ${bundle} @ONLY)
    list(APPEND bundles ${bundle})
  endwhile()
  set(${result} ${bundles} CACHE INTERNAL "")
endfunction()

# Compiles `source` with the remaining arguments as flags, and names the output in `result`.
function(syclone_compile_sycl result source extension)
  cmake_path(GET source STEM name)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${name}.${extension})
  add_custom_command(OUTPUT ${output}
                     COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${SYCLONE_DPCPP_COMMAND} ${ARGN}
                             -MD -MF ${output}.d -MT ${output} ${source} -o ${output}
                     WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
                     DEPENDS ${source} DEPFILE ${output}.d VERBATIM)
  set(${result} ${output} PARENT_SCOPE)
endfunction()

if(SYCLONE_SYCL OR SYCLONE_CUDA_ARCHITECTURES)
  find_program(SYCLONE_DPCPP icpx REQUIRED)
  cmake_path(GET SYCLONE_DPCPP PARENT_PATH toolchain)
  cmake_path(GET toolchain PARENT_PATH toolchain)
  set(dpcpp ${SYCLONE_DPCPP} -std=c++20 -fsycl -O3 -DNDEBUG -fp-model=precise -Wall -Wextra
            -Wno-missing-field-initializers -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include
            -idirafter ${toolchain}/include)
  set(conda_triple x86_64-conda-linux-gnu)
  if(EXISTS ${toolchain}/${conda_triple}/sysroot)
    list(APPEND dpcpp -target ${conda_triple} --gcc-toolchain=${toolchain}
                      --sysroot=${toolchain}/${conda_triple}/sysroot)
  endif()
  set(SYCLONE_TOOLCHAIN ${toolchain} CACHE INTERNAL "")
  set(SYCLONE_DPCPP_COMMAND ${dpcpp} CACHE INTERNAL "")
endif()
