#include "core/error.hpp"

#define FMT_HEADER_ONLY  // Leaves no library to carry.
#include <fmt/format.h>

#include <iterator>
#include <typeinfo>

namespace syclone {
namespace {

template <class Class>
bool is_a(const Error& error) {
  return dynamic_cast<const Class*>(&error) != nullptr;
}

}  // namespace

ErrorKind kind_of(const Error& error) {
  if (is_a<ModelError>(error)) return ErrorKind::model;
  if (is_a<InputError>(error)) return ErrorKind::input;
  if (is_a<DeviceError>(error)) return ErrorKind::device;
  if (is_a<OutOfMemoryError>(error)) return ErrorKind::out_of_memory;
  if (is_a<ConvergenceError>(error)) return ErrorKind::convergence;
  return ErrorKind::other;
}

void throw_error(ErrorKind kind, const std::string& message) {
  switch (kind) {
    case ErrorKind::model: throw ModelError(message);
    case ErrorKind::input: throw InputError(message);
    case ErrorKind::device: throw DeviceError(message);
    case ErrorKind::out_of_memory: throw OutOfMemoryError(message);
    case ErrorKind::convergence: throw ConvergenceError(message);
    case ErrorKind::other: break;
  }
  throw Error(message);
}

void MessagePart::append_characters(std::string& message, const void* text) {
  message += static_cast<const char*>(text);
}

void MessagePart::append(std::string& message, std::string_view text) { message += text; }

void MessagePart::append(std::string& message, std::int64_t number) {
  message += fmt::format_int(number).c_str();
}

void MessagePart::append(std::string& message, std::uint64_t number) {
  message += fmt::format_int(number).c_str();
}

void MessagePart::append(std::string& message, double number) {
  fmt::format_to(std::back_inserter(message), "{:f}", number);
}

std::string significant(double number, int digits) {
  return fmt::format("{:.{}g}", number, digits);
}

namespace detail {

std::string join(std::initializer_list<MessagePart> parts) {
  std::string message;
  for (const MessagePart& part : parts) part.append_to(message);
  return message;
}

template <class Class>
void throw_joined(std::initializer_list<MessagePart> parts) {
  throw Class(join(parts));
}

template void throw_joined<Error>(std::initializer_list<MessagePart>);
template void throw_joined<ModelError>(std::initializer_list<MessagePart>);
template void throw_joined<InputError>(std::initializer_list<MessagePart>);
template void throw_joined<DeviceError>(std::initializer_list<MessagePart>);
template void throw_joined<OutOfMemoryError>(std::initializer_list<MessagePart>);
template void throw_joined<ConvergenceError>(std::initializer_list<MessagePart>);

void rethrow_blaming(std::string_view subject, const Error& error) {
  if (subject.empty() || is_a<Undecided>(error)) throw;
  const std::string message = concat(subject, ": ", error.what());
  if (const auto* failed = dynamic_cast<const ConvergenceError*>(&error)) {
    throw ConvergenceError(message, failed->last);
  }
  throw_error(kind_of(error), message);
}

void rethrow_as(ErrorKind kind, const Error& error) {
  if (typeid(error) != typeid(Error)) throw;  // A caller's own subclass passes too.
  throw_error(kind, error.what());
}

}  // namespace detail
}  // namespace syclone
