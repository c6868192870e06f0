# libsyclone: everything but the sycl and cuda modules. A new source file needs no entry here.

# GoogleTest sets this too, and its result would change every command at the next configuration.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_path(SYCLONE_XXHASH_INCLUDE xxhash.h REQUIRED)

add_library(older_libstdcxx OBJECT cmake/older_libstdcxx.cpp)

file(GLOB sources CONFIGURE_DEPENDS
     src/core/*.cpp src/graph/*.cpp src/kernels/cpu/*.cpp src/sparse/*.cpp src/ops/*.cpp
     src/passes/*.cpp src/devices/*.cpp src/devices/cpu/*.cpp src/runtime/*.cpp
     src/onnx/*.cpp src/train/*.cpp)
add_library(syclone SHARED ${sources})
add_library(syclone::syclone ALIAS syclone)
target_compile_features(syclone PUBLIC cxx_std_20)
target_include_directories(syclone
                           PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                  $<INSTALL_INTERFACE:include>
                           PRIVATE src)
target_link_libraries(syclone PRIVATE hwy::hwy ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf
                                      Eigen3::Eigen older_libstdcxx Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(src/core/checksum.cpp PROPERTIES COMPILE_OPTIONS
                            "-idirafter;${SYCLONE_XXHASH_INCLUDE}")
target_compile_options(syclone PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden
                                       -fno-math-errno)
target_link_options(syclone PRIVATE LINKER:--as-needed LINKER:-Bsymbolic-functions
                                    LINKER:-z,nodelete )

# Programs need not find our own dependencies when they link.
target_link_options(syclone INTERFACE LINKER:--allow-shlib-undefined)

# The kernels size their register tiles at compile time, so only fixed-width targets are built.
target_compile_definitions(syclone PRIVATE
  "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128|HWY_SCALAR)")

if(SYCLONE_SANITIZE)  # One instruction set keeps those builds quick.
  target_compile_definitions(syclone PRIVATE HWY_COMPILE_ONLY_STATIC)
  file(GLOB importer src/onnx/*.cpp src/train/*.cpp)
  set_source_files_properties(${importer} PROPERTIES COMPILE_OPTIONS
                              "-include;${PROJECT_SOURCE_DIR}/cmake/plain_protobuf.hpp")
else()
  target_link_options(syclone PRIVATE LINKER:-z,defs)
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(syclone-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS syclone EXPORT syclone LIBRARY DESTINATION lib)
install(DIRECTORY include/syclone DESTINATION include)
install(EXPORT syclone NAMESPACE syclone:: FILE syclone-config.cmake DESTINATION lib/cmake/syclone)
install(FILES ${PROJECT_BINARY_DIR}/syclone-config-version.cmake DESTINATION lib/cmake/syclone)
