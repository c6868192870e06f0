# The module behind ImageDecoder.
find_path(SYCLONE_LEPTONICA_INCLUDE allheaders.h PATH_SUFFIXES leptonica REQUIRED)
find_library(SYCLONE_LEPTONICA NAMES leptonica lept REQUIRED)

add_library(syclone_images MODULE module.cpp)
target_include_directories(syclone_images SYSTEM PRIVATE ${SYCLONE_LEPTONICA_INCLUDE})
target_link_libraries(syclone_images PRIVATE syclone syclone_host_flags older_libstdcxx ${SYCLONE_LEPTONICA})
install(TARGETS syclone_images LIBRARY DESTINATION lib)
syclone_record_layer(${CMAKE_CURRENT_SOURCE_DIR} ops)
