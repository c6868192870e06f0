// The lists of "name=value" by which C gives options. Unlike structs, they can grow without
// breaking a compiled program.
#pragma once

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <map>
#include <set>

#include "core/error.hpp"
#include "syclone/session.hpp"

namespace syclone::c {

class Options {
 public:
  explicit Options(const char* const* list) {
    for (; list != nullptr && *list != nullptr; ++list) {
      const std::string_view entry = *list;
      const std::size_t sign = entry.find('=');
      require(sign != entry.npos, "the option '", entry, "' is not of the form name=value");
      unread_.emplace(entry.substr(0, sign), entry.substr(sign + 1));
    }
  }

  /// Changes `value` if the option is there. A list grows, and anything else takes the last entry.
  template <class T>
  void read(const std::string& name, T& value) {
    known_.insert(name);
    for (auto [entry, end] = unread_.equal_range(name); entry != end; entry = unread_.erase(entry))
      require(parse(entry->second, value), "the option ", name, " cannot be '", entry->second, "'");
  }

  SessionOptions read_session() {
    SessionOptions options;
    read("device", options.device);
    read("threads", options.threads);
    read("precision", options.precision);
    read("tuning_cache", options.tuning_cache);
    return options;
  }

  /// Throws `Error` for an option that nothing has read.
  void finish() const {
    if (!unread_.empty())
      fail("unknown option '", unread_.begin()->first, "': expected one of ", known_);
  }

 private:
  template <class T>
  static bool parse(const std::string& text, T& value) {
    if constexpr (std::same_as<T, bool>) {
      return absl::SimpleAtob(text, &value);
    } else if constexpr (std::integral<T>) {
      return absl::SimpleAtoi(text, &value);
    } else if constexpr (std::same_as<T, float>) {
      return absl::SimpleAtof(text, &value);
    } else if constexpr (std::same_as<T, double>) {
      return absl::SimpleAtod(text, &value);
    } else if constexpr (std::same_as<T, Precision>) {
      value = parse_precision(text);
    } else if constexpr (std::same_as<T, std::vector<std::string>>) {
      value.push_back(text);
    } else if constexpr (std::same_as<T, std::vector<std::int64_t>>) {
      for (const std::string_view item : absl::StrSplit(text, ',', absl::SkipEmpty())) {
        if (!absl::SimpleAtoi(item, &value.emplace_back())) return false;
      }
    } else if constexpr (requires { value.has_value(); }) {
      return parse(text, value.emplace());
    } else {
      value = text;
    }
    return true;
  }

  std::multimap<std::string, std::string> unread_;
  std::set<std::string> known_;
};

}  // namespace syclone::c
