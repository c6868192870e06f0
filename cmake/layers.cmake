# How a folder of src/ becomes a target. A new source file needs no entry anywhere.

add_library(older_libstdcxx OBJECT ${CMAKE_CURRENT_LIST_DIR}/older_libstdcxx.cpp)

add_library(syclone_host_flags INTERFACE)
target_include_directories(syclone_host_flags INTERFACE ${PROJECT_SOURCE_DIR}/src
                                                        ${PROJECT_SOURCE_DIR}/include)
target_compile_options(syclone_host_flags INTERFACE -fno-semantic-interposition
                                                    -fvisibility-inlines-hidden -fno-math-errno)
target_link_libraries(syclone_host_flags INTERFACE absl::inlined_vector Threads::Threads)

# CMake precompiles a header only for a target that has a source.
file(CONFIGURE OUTPUT nothing.cpp CONTENT "")
add_library(syclone_standard_headers OBJECT ${PROJECT_BINARY_DIR}/nothing.cpp)
target_link_libraries(syclone_standard_headers PRIVATE syclone_host_flags)
# By a path that is the same in every clone, so that clones share ccache's results.
target_precompile_headers(syclone_standard_headers PRIVATE <../cmake/standard_headers.hpp>)

# Compiles the files of each folder as one. Most of a file's time goes into headers and templates
# that its neighbours need too. So names in unnamed namespaces must differ within a folder.
function(syclone_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP "${folder}")
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SYCLONE_UNITY} UNITY_BUILD_MODE GROUP
                                             UNITY_BUILD_RELOCATABLE ON)
endfunction()

# Gives `target` the host code of `folder`, and records which folders of src/ that may include, for
# tools/lint.py: those in `uses`, and all that they may.
function(syclone_add_host_code target folder uses)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  get_property(gpu_sources GLOBAL PROPERTY SYCLONE_GPU_SOURCES)
  list(REMOVE_ITEM sources ${gpu_sources} "")
  target_sources(${target} PRIVATE ${sources})
  target_link_libraries(${target} PRIVATE syclone_host_flags)
  target_precompile_headers(${target} REUSE_FROM syclone_standard_headers)
  syclone_compile_by_folder(${target})
  syclone_record_layer(${folder} "${uses}")
endfunction()

function(syclone_record_layer folder uses)
  cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
  list(JOIN uses " " uses)
  set_property(GLOBAL APPEND_STRING PROPERTY SYCLONE_LAYERS "${folder} ${uses}\n")
endfunction()

# syclone_layer(FOLDER [USES folders...] [LIBRARIES targets...]) makes syclone_NAME, a part of
# libsyclone. FOLDER is relative to the calling file, and what it uses to src/.
function(syclone_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;LIBRARIES")
  get_filename_component(folder ${folder} ABSOLUTE)
  cmake_path(GET folder FILENAME name)
  add_library(syclone_${name} OBJECT)
  syclone_add_host_code(syclone_${name} ${folder} "${layer_USES}")
  target_link_libraries(syclone_${name} PRIVATE ${layer_LIBRARIES})
  target_link_libraries(syclone PRIVATE syclone_${name})
endfunction()

# syclone_backend(NAME [USES folders...]) makes the calling folder the module that offers the
# devices NAME:0, NAME:1 and so on. libsyclone finds it beside itself.
function(syclone_backend name)
  cmake_parse_arguments(PARSE_ARGV 1 backend "" "" "USES")
  add_library(syclone_backend_${name} MODULE)
  syclone_add_host_code(syclone_backend_${name} ${CMAKE_CURRENT_SOURCE_DIR} "${backend_USES}")
  target_link_libraries(syclone_backend_${name} PRIVATE syclone older_libstdcxx ${CMAKE_DL_LIBS})
endfunction()

# Adds each back end under `parent`, but for those named after it: any folder with a CMakeLists.txt.
function(syclone_add_backends parent)
  file(GLOB lists CONFIGURE_DEPENDS ${parent}/*/CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    if(NOT name IN_LIST ARGN)
      add_subdirectory(${folder})
    endif()
  endforeach()
endfunction()
