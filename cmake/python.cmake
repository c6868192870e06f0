# The extension module syclone._core.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS python/bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NB_DOMAIN syclone ${binding_sources})
target_include_directories(_core SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_link_libraries(_core PRIVATE syclone older_libstdcxx dlpack::dlpack)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../../..")
syclone_compile_by_folder(_core)
install(TARGETS _core LIBRARY DESTINATION .)

# Lets find_package(syclone) succeed with the environment itself as the prefix.
if(SKBUILD)
  set(package python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages/syclone)
  file(CONFIGURE OUTPUT forward/syclone-config.cmake @ONLY CONTENT
       [[include("${CMAKE_CURRENT_LIST_DIR}/../../@package@/lib/cmake/syclone/syclone-config.cmake")]])
  install(FILES ${PROJECT_BINARY_DIR}/forward/syclone-config.cmake
                ${PROJECT_BINARY_DIR}/syclone-config-version.cmake
          DESTINATION ${SKBUILD_DATA_DIR}/lib/cmake/syclone)
endif()
