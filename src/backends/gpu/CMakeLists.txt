# What all GPUs share. The host code, which chooses kernels, is part of libsyclone. The kernels are
# compiled by each module that runs them.
include(kernels.cmake)

syclone_gpu_kernels(portable_bundles 13 ${PROJECT_SOURCE_DIR}/src/ops/*/portable/*.hpp portable/*.hpp)
syclone_gpu_kernels(gpu_bundles 5 kernels/*.cpp primitives/*.cpp)

# Only SPIR-V can meet a CPU.
syclone_gpu_kernels(direct_bundles 3 direct/kernels/*.cpp)

# These are compiled for the matrix units that a module names in SYCLONE_MATRIX_UNITS.
syclone_gpu_kernels(matrix_bundles 3 matrix/*.cpp)

syclone_layer(. USES passes)
