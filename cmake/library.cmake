# libsyclone, which src/CMakeLists.txt fills with its layers, and the package that finds it.

# GoogleTest sets this too, and its result would change every command at the next configuration.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(dlpack CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(re2 CONFIG REQUIRED)
find_package(utf8proc CONFIG REQUIRED)
find_path(SYCLONE_XXHASH_INCLUDE xxhash.h REQUIRED)

include(${CMAKE_CURRENT_LIST_DIR}/layers.cmake)

add_library(syclone SHARED)
add_library(syclone::syclone ALIAS syclone)
target_compile_features(syclone PUBLIC cxx_std_20)
target_include_directories(syclone PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:include>)
target_link_libraries(syclone PRIVATE older_libstdcxx ${CMAKE_DL_LIBS})
target_link_options(syclone PRIVATE LINKER:--as-needed LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
if(NOT SYCLONE_SANITIZE)
  target_link_options(syclone PRIVATE LINKER:-z,defs)
endif()

# Programs need not find our own dependencies when they link.
target_link_options(syclone INTERFACE LINKER:--allow-shlib-undefined)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(syclone-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS syclone EXPORT syclone LIBRARY DESTINATION lib)
install(DIRECTORY include/syclone DESTINATION include)
find_file(SYCLONE_DLPACK_HEADER dlpack/dlpack.h REQUIRED)
install(FILES ${SYCLONE_DLPACK_HEADER} DESTINATION include/dlpack)
configure_file(${CMAKE_CURRENT_LIST_DIR}/syclone.pc.in syclone.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/syclone.pc DESTINATION lib/pkgconfig)
install(EXPORT syclone NAMESPACE syclone:: FILE syclone-config.cmake DESTINATION lib/cmake/syclone)
install(FILES ${PROJECT_BINARY_DIR}/syclone-config-version.cmake DESTINATION lib/cmake/syclone)
