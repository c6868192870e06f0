// Under ThreadSanitizer, protobuf's headers add a member to every message. libonnx was built
// without it, so they must not learn of the sanitizer.
#pragma once

#include <absl/base/config.h>

#undef ABSL_HAVE_THREAD_SANITIZER
