# What `make offline` needs to run Intel's compiler. It goes into .conda/offline.
channels:
  - conda-forge
dependencies:
  - llvm-spirv-15=15.0.5
  - spirv-tools=2024
