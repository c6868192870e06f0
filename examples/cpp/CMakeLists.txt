cmake_minimum_required(VERSION 3.26)
project(examples LANGUAGES CXX)

find_package(syclone REQUIRED)
foreach(example run_model fit_line)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE syclone::syclone)
endforeach()
