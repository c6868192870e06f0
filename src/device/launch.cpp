#include "device/launch.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <string_view>

namespace syclone {

std::string Launch::name() const {
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(symbol(), nullptr, nullptr, nullptr), std::free);
  std::string name = demangled ? demangled.get() : symbol();
  constexpr std::string_view prefix = "syclone::";
  for (auto at = name.find(prefix); at != std::string::npos; at = name.find(prefix, at)) {
    name.erase(at, prefix.size());
  }
  return name;
}

}  // namespace syclone
