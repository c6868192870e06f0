# The layers, lowest first. Each may include those that it uses, and what they use.
syclone_layer(core LIBRARIES fmt::fmt)
syclone_layer(ir USES core)
syclone_layer(device USES ir)
syclone_layer(ops USES device LIBRARIES Eigen3::Eigen re2::re2 utf8proc::utf8proc absl::strings
              absl::flat_hash_map)
add_subdirectory(images)
syclone_layer(passes USES ops)

# No layer above uses a back end: each registers its devices and kernels as it loads.
add_subdirectory(backends/gpu)  # First, as it defines how vendors' folders compile kernels.
syclone_add_backends(${CMAKE_CURRENT_SOURCE_DIR}/backends gpu)

syclone_layer(runtime USES passes)
syclone_layer(onnx USES runtime LIBRARIES ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
syclone_layer(distributed USES runtime backends/cpu)
add_subdirectory(distributed/mpi)
syclone_layer(generate USES runtime)
syclone_layer(train USES onnx distributed generate)
syclone_layer(api USES train LIBRARIES absl::strings dlpack::dlpack)

target_compile_definitions(syclone_api PRIVATE SYCLONE_VERSION="${PROJECT_VERSION}")
target_compile_options(syclone_core PRIVATE -idirafter ${SYCLONE_XXHASH_INCLUDE})

# Eigen's solvers take as long as the rest of their folder, and seldom change.
set_source_files_properties(
  ops/solvers/direct.cpp ops/solvers/preconditioners/incomplete.cpp ops/solvers/pseudo_inverse.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(SYCLONE_SANITIZE)
  target_compile_options(syclone_onnx PRIVATE -include ${PROJECT_SOURCE_DIR}/cmake/plain_protobuf.hpp)
endif()

# Its checks read every index of a new pattern, and -O2 would not vectorise them.
set_source_files_properties(ops/sparse/patterns/assembly.cpp PROPERTIES COMPILE_OPTIONS -O3)
