// Building messages and throwing errors. Nearly every file includes this one and calls it many
// times, so the templates only collect their arguments, and error.cpp does the formatting.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "syclone/error.hpp"

namespace syclone {

/// Building a graph needs a size or a value that only a run will tell. The executor of programs can
/// go on.
class Undecided : public ModelError {
 public:
  using ModelError::ModelError;
};

/// The public classes of errors as values, which can be stored or sent to another process.
enum class ErrorKind : std::uint8_t { other, model, input, device, out_of_memory, convergence };

ErrorKind kind_of(const Error& error);

/// Throws the class that `kind` stands for.
[[noreturn]] void throw_error(ErrorKind kind, const std::string& message);

/// A reference to a part of a message: text, a number, a list, or whatever has a `to_string`.
class MessagePart {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a list of parts is written as its values.
  MessagePart(const char* text) : value_(text), append_(append_characters) {}

  template <class T>
  MessagePart(const T& value)
      : value_(static_cast<const void*>(&value)), append_(append_value<T>) {}
  // NOLINTEND(google-explicit-constructor)

  void append_to(std::string& message) const { append_(message, value_); }

 private:
  static void append_characters(std::string& message, const void* text);
  static void append(std::string& message, std::string_view text);
  static void append(std::string& message, std::int64_t number);
  static void append(std::string& message, std::uint64_t number);
  static void append(std::string& message, double number);

  template <class T>
  static void append_value(std::string& message, const void* address) {
    const T& value = *static_cast<const T*>(address);
    if constexpr (std::convertible_to<const T&, std::string_view>) {
      append(message, std::string_view(value));
    } else if constexpr (std::signed_integral<T>) {
      append(message, std::int64_t{value});
    } else if constexpr (std::unsigned_integral<T>) {
      append(message, std::uint64_t{value});
    } else if constexpr (std::floating_point<T>) {
      append(message, double{value});
    } else if constexpr (requires { value.begin(); }) {
      const char* separator = "";
      append(message, "[");
      for (const auto& item : value) {
        append(message, separator);
        MessagePart(item).append_to(message);
        separator = ", ";
      }
      append(message, "]");
    } else {
      append(message, to_string(value));
    }
  }

  const void* value_;
  void (*append_)(std::string&, const void*);
};

namespace detail {

std::string join(std::initializer_list<MessagePart> parts);

/// Defined for the classes of syclone/error.hpp.
template <class Class>
[[noreturn, gnu::cold]] void throw_joined(std::initializer_list<MessagePart> parts);

/// These two throw again the error that is being handled, for `blaming` and `failing_as`.
[[noreturn, gnu::cold]] void rethrow_blaming(std::string_view subject, const Error& error);
[[noreturn, gnu::cold]] void rethrow_as(ErrorKind kind, const Error& error);

}  // namespace detail

/// Checkpoints and tuning caches hold what `text` and `concat` give, so their forms must stay:
/// "[1, 2]" for a list, six decimals for a float, and 0 or 1 for a bool.
inline std::string text(MessagePart part) { return detail::join({part}); }

template <class... Parts>
std::string concat(const Parts&... parts) {
  return detail::join({parts...});
}

/// `number` with at most `digits` significant digits, such as "0.25" or "1e-09".
std::string significant(double number, int digits = 6);

/// Most callers leave `Class` out, since a `failing_as` further up knows whose fault it is.
template <class Class = Error, class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  detail::throw_joined<Class>({parts...});
}

template <class Class = Error, class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) detail::throw_joined<Class>({parts...});
}

/// Calls `action`, and puts `subject` before the message of an `Error` that it throws. The error
/// keeps its kind.
template <class Action>
decltype(auto) blaming(std::string_view subject, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    detail::rethrow_blaming(subject, error);
  }
}

/// Calls `action`, and gives `kind` to an `Error` of no particular kind that it throws.
template <class Action>
decltype(auto) failing_as(ErrorKind kind, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    detail::rethrow_as(kind, error);
  }
}

}  // namespace syclone
