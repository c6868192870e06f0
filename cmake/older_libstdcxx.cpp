// Linked into each of our shared libraries. GCC 13 and 14 emit calls to three functions that older
// libstdc++ lacks. A process that has imported a package from PyPI is bound to the system's copy,
// so defining them here is what lets Syclone load in any order.
#include <exception>
#include <string>

#if defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE >= 13

template void std::string::_M_replace_cold(char*, size_type, const char*, size_type, size_type);

// NOLINTBEGIN(bugprone-reserved-identifier): they are the runtime's names.
extern "C" {

void __cxa_call_terminate(void* /*exception*/) noexcept { std::terminate(); }

// Marks the use of <iostream>, which only libonnx's headers include.
[[gnu::visibility("hidden")]] void _ZSt21ios_base_library_initv() {}
}

// NOLINTEND(bugprone-reserved-identifier)

#endif
