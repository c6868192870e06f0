#!/bin/sh
# Cross-builds the cpu device for AArch64, and runs the kernels' tests under qemu: once with dot
# products and bfloat16, and once on a processor that has neither. Needs micromamba.
set -eu
root=$PWD
work=${1:-$root/build/arm}
host=$work/host
target=$work/target
triple=aarch64-conda-linux-gnu

create() { [ -d "$1" ] || micromamba create -q -y --no-pyc --override-channels -c conda-forge -p "$@"; }
create "$host" gxx_linux-aarch64=14 sysroot_linux-aarch64=2.28 qemu-execve-aarch64
CONDA_OVERRIDE_GLIBC=2.28 create "$target" --platform linux-aarch64 python=3.12 numpy=2 \
  libhwy=1.4 libonnx=1.22 libprotobuf dlpack=1 pytest onnx 'onnxruntime=*=*cpu'

cat > "$work/python" <<END
#!/bin/sh
exec "$host/bin/qemu-aarch64" -L "$host/$triple/sysroot" "$target/bin/python" "\$@"
END
chmod +x "$work/python"

PATH=$root/.conda/bin:$PATH
cmake -GNinja -B "$work/build" --log-level=ERROR -DSYCLONE_PYTHON=ON \
  "-DCMAKE_CXX_COMPILER=$host/bin/$triple-g++" "-DCMAKE_PREFIX_PATH=$target" \
  "-DCMAKE_BUILD_RPATH=$target/lib" "-DPython_EXECUTABLE=$work/python" \
  "-Dnanobind_DIR=$(python -m nanobind --cmake_dir)"
cmake --build "$work/build"

mkdir -p "$work/site/syclone"
ln -sf "$root"/python/syclone/* "$work"/build/lib/_core* "$work/site/syclone"
for processor in max cortex-a72; do
  QEMU_CPU=$processor PYTHONPATH=$work/site "$work/python" -m pytest -p no:cacheprovider \
    -k 'not portable and not every_tiling and not most_channels' \
    tests/test_products.py tests/test_elementwise.py tests/test_reductions.py \
    tests/test_attention.py tests/test_quantized.py tests/test_methods.py
done
