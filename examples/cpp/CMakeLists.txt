cmake_minimum_required(VERSION 3.26)
project(run_model LANGUAGES CXX)

find_package(syclone REQUIRED)
add_executable(run_model run_model.cpp)
target_link_libraries(run_model PRIVATE syclone::syclone)
