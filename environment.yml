# What building and running Syclone needs. The test peers are in environment-test.yml.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - numpy=2
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - cmake=4
  - ninja=1
  - ccache=4
  - libhwy=1.4
  - libonnx=1.22
  - libprotobuf
  - nanobind=2
  - dlpack=1
  - scikit-build-core
  - dpcpp_linux-64=2025.3.2
  - intel-opencl-rt=2025.3.2
  - cuda-nvvm-impl=12.9
  - cuda-nvcc-tools=12.9
  - cuda-cudart-dev=12.9
