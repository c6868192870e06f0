// Arithmetic and elementary functions of complex numbers. Branch cuts are those of C and NumPy.
#pragma once

#include "ops/complex/parts.hpp"

namespace syclone::ops::planar {

inline Number conjugate(const Number& z) { return {z.re, -z.im}; }
Number operator*(const Number& a, const Number& b);
Number operator/(const Number& a, const Number& b);

/// Both have the gradient zero at zero.
Value magnitude(const Number& z);
Value angle(const Number& z);

Number exp(const Number& z);
Number log(const Number& z);

}  // namespace syclone::ops::planar
