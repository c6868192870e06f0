# One module for each binary interface of MPI whose mpi.h is found. A module links no MPI, so any
# library with that interface serves at run time, whatever its file is called.

# The layer around this folder has collected its source too.
get_target_property(sources syclone_distributed SOURCES)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/module.cpp)
set_target_properties(syclone_distributed PROPERTIES SOURCES "${sources}")

# Several libraries have a header of that name. `mark` is a macro that only the wanted one defines.
function(is_wanted_mpi result folder)
  file(STRINGS ${folder}/mpi.h lines REGEX "^#define +${mark} " LIMIT_COUNT 1)
  if(NOT lines)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(syclone_mpi_module abi mark)
  string(TOUPPER SYCLONE_${abi}_INCLUDE include)
  find_path(${include} mpi.h VALIDATOR is_wanted_mpi
            PATH_SUFFIXES ${abi} ${abi}/include ${abi}-${CMAKE_SYSTEM_PROCESSOR})
  if(NOT ${include})
    message(STATUS "No module for ${abi}: set ${include} to the folder of its mpi.h")
    return()
  endif()
  set(module syclone_mpi_${abi})
  add_library(${module} MODULE module.cpp)
  target_include_directories(${module} SYSTEM BEFORE PRIVATE ${${include}})
  target_compile_definitions(${module} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(${module} PRIVATE syclone syclone_host_flags older_libstdcxx)
  install(TARGETS ${module} LIBRARY DESTINATION lib)
endfunction()

syclone_mpi_module(openmpi OPEN_MPI)
syclone_mpi_module(mpich MPICH_VERSION)
