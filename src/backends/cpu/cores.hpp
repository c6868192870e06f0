// What the operating system says about the processor.
#pragma once

#include <string>

namespace syclone::cpu {

std::string processor_name();

/// The cores that the calling thread's affinity and the process's quota allow. That OpenMP has
/// bound the thread to one of its places does not count.
int usable_cores();

/// Undoes such a binding, which a new thread inherits.
void unbind_thread();

}  // namespace syclone::cpu
