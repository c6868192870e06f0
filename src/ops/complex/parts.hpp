// Complex values are computed on as two real ones. Only a graph's inputs and outputs interleave
// them, so passes, kernels and autodiff need know nothing of them. That gives gradients PyTorch's
// convention: that of the real part, plus i times that of the imaginary one.
#pragma once

#include "ops/build.hpp"

namespace syclone::ops::planar {

/// Both have one shape, and are float32 or float64.
struct Number {
  Value re;
  Value im;
};

/// A real value has zeros as its imaginary part.
Number split(Value z);
Value join(const Number& z);

/// Whether a part is known to be all zeros.
bool is_zero(Value part);

/// To or from a complex type. As in NumPy, a real type takes the real part.
Value cast(Value x, DType dtype);

/// Builds an operator with the call's attributes on real inputs, which may be sparse.
Values call_real(std::string_view name, const Call& call, const Values& inputs);

}  // namespace syclone::ops::planar
