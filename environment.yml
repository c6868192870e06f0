# What building and running Syclone needs. tools/environment.py installs it.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - numpy=2
  - tqdm=4
  - pillow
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
  - openmpi=5
  - onnxruntime-cpp=1.24.2=*cpu
  - dpcpp_linux-64=2025.3.2  # x86_64
  - intel-opencl-rt=2025.3.2  # x86_64
  - cuda-nvvm-impl=12.9  # x86_64
  - cuda-nvcc-tools=12.9  # x86_64
  - cuda-cudart-dev=12.9  # x86_64
  - pip:
      - huggingface_hub==2.8.0
      - tokenizers==0.23.3
