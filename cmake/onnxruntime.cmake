# The plugin that ONNX Runtime loads. It needs that library's headers, and links nothing of it.
find_path(ONNXRUNTIME_HEADERS onnxruntime_ep_c_api.h REQUIRED
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)

file(GLOB plugin_sources CONFIGURE_DEPENDS plugins/onnxruntime/*.cpp)
add_library(syclone_ort MODULE ${plugin_sources})
target_include_directories(syclone_ort SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})
target_compile_definitions(syclone_ort PRIVATE SYCLONE_VERSION="${PROJECT_VERSION}")
# libonnx holds the messages too, and protobuf aborts if libonnx_proto is loaded beside it.
target_link_libraries(syclone_ort PRIVATE syclone ONNX::onnx protobuf::libprotobuf older_libstdcxx)
target_link_options(syclone_ort PRIVATE LINKER:--as-needed LINKER:-z,defs LINKER:-z,nodelete)
set_target_properties(syclone_ort PROPERTIES CXX_VISIBILITY_PRESET hidden)
install(TARGETS syclone_ort EXPORT syclone LIBRARY DESTINATION lib)
set_target_properties(syclone_ort PROPERTIES EXPORT_NAME ort)
syclone_compile_by_folder(syclone_ort)
