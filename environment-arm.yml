# A cross-compiler and an emulator for `make test-arm`, on top of environment.yml.
channels:
  - conda-forge
dependencies:
  - gxx_linux-aarch64=14
  - sysroot_linux-aarch64=2.28
  - qemu-execve-aarch64
