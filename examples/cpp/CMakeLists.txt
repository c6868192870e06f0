cmake_minimum_required(VERSION 3.26)
project(examples LANGUAGES CXX)

find_package(syclone REQUIRED)
foreach(example run_model fit_line)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE syclone::syclone)
endforeach()

find_package(onnxruntime 1.24 QUIET)
if(onnxruntime_FOUND AND TARGET syclone::ort)
  add_executable(in_onnxruntime in_onnxruntime.cpp)
  target_link_libraries(in_onnxruntime PRIVATE onnxruntime::onnxruntime)
  # Some packages keep the headers below the folder that their target names.
  find_path(ONNXRUNTIME_HEADERS onnxruntime_cxx_api.h REQUIRED
            PATH_SUFFIXES onnxruntime onnxruntime/core/session)
  target_include_directories(in_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})
  target_compile_features(in_onnxruntime PRIVATE cxx_std_20)
  target_compile_definitions(in_onnxruntime PRIVATE SYCLONE_PLUGIN="$<TARGET_FILE:syclone::ort>")
endif()
