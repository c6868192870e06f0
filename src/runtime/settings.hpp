// What a session has decided for all its plans.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "syclone/session.hpp"

namespace syclone::runtime {

/// The method for each problem. One that an op does not offer is passed over.
using Methods = std::map<std::string, std::string>;

struct Settings {
  int threads = 1;
  Precision precision = Precision::fp32;
  std::shared_ptr<const Methods> methods = std::make_shared<const Methods>();
};

/// With the methods of the tuning cache. Throws `Error` for options that are out of range.
Settings settings_for(const SessionOptions& options);

}  // namespace syclone::runtime
