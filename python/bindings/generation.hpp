#pragma once

#include <nanobind/nanobind.h>

namespace syclone::python {

/// Binds `Generator`. Its runs call `poll`.
void bind_generation(nanobind::module_& module, void (*poll)());

}  // namespace syclone::python
