find_package(GTest CONFIG REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(unit_tests ${test_sources})
syclone_compile_by_folder(unit_tests)
target_include_directories(unit_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(unit_tests PRIVATE syclone absl::inlined_vector GTest::gmock_main)
