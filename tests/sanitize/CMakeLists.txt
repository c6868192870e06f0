add_executable(threads threads.cpp)
target_link_libraries(threads PRIVATE syclone Threads::Threads)

if(SYCLONE_SANITIZE MATCHES fuzzer)
  add_executable(fuzz fuzz.cpp)
  target_link_libraries(fuzz PRIVATE syclone ONNX::onnx_proto protobuf::libprotobuf)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
