# What all GPUs share. The host code, which chooses kernels, is part of libsyclone. The kernels are
# compiled by each module that runs them.
include(kernels.cmake)

syclone_gpu_kernels(portable_bundles 13 ${PROJECT_SOURCE_DIR}/src/ops/*/portable/*.hpp portable/*.hpp)
syclone_gpu_kernels(gpu_bundles 5 kernels/*.cpp primitives/*.cpp)

# These are written over an interface to matrix units, which a vendor's folder may supply.
syclone_gpu_kernels(gpu_tiled_bundles 1 tiled/*.cpp)

syclone_layer(. USES passes)
