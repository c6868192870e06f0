// Building error messages.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <vector>

#include "syclone/error.hpp"

namespace syclone {

/// Building a graph needs a size or a value that only a run will tell. An interpreter can go on.
class Undecided : public Error {
 public:
  using Error::Error;
};

/// A part of a message: text, a number, a list, or whatever has a `to_string`.
template <class T>
std::string text(const T& part) {
  if constexpr (std::convertible_to<T, std::string_view>) {
    return std::string(std::string_view(part));
  } else if constexpr (std::is_arithmetic_v<T>) {
    return std::to_string(part);
  } else if constexpr (requires { part.begin(); }) {
    std::string list;
    for (const auto& item : part) list += (list.empty() ? "" : ", ") + text(item);
    return "[" + list + "]";
  } else {
    return std::string(to_string(part));
  }
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string message;
  ((message += text(parts)), ...);
  return message;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail(parts...);
}

/// Calls `action`, and puts `subject` before the message of an `Error` that it throws.
template <class Action>
decltype(auto) blaming(std::string_view subject, const Action& action) {
  try {
    return action();
  } catch (const Undecided&) {
    throw;
  } catch (const Error& error) {
    if (subject.empty()) throw;
    fail(subject, ": ", error.what());
  }
}

}  // namespace syclone
