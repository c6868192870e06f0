#pragma once

#include <nanobind/nanobind.h>

namespace syclone::python {

/// Binds `grad`, `Builder` and `Trainer`.
void bind_training(nanobind::module_& module);

}  // namespace syclone::python
