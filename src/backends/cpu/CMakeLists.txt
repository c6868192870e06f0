syclone_layer(. USES passes LIBRARIES hwy::hwy)

# The kernels size their register tiles at compile time, so only fixed-width targets are built.
target_compile_definitions(syclone_cpu PRIVATE
  "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128|HWY_SCALAR)")
if(SYCLONE_SANITIZE)  # One instruction set keeps those builds quick.
  target_compile_definitions(syclone_cpu PRIVATE HWY_COMPILE_ONLY_STATIC)
endif()

# A Highway file includes itself once for each instruction set, so it cannot share a compilation.
# Only the code that chooses kernels, which lies in lowerings/, does.
get_target_property(sources syclone_cpu SOURCES)
list(FILTER sources EXCLUDE REGEX "/lowerings/")
set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
