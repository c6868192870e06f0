// Syclone within one of ONNX Runtime's sessions.
#pragma once

#include <syclone/session.hpp>

#include "api.hpp"

namespace syclone::ort {

inline constexpr const char* provider_name = "SycloneExecutionProvider";

class Provider : public OrtEp {
 public:
  /// Throws `Error` for an option that is unknown or cannot be had.
  Provider(const OrtSessionOptions& options, const OrtLogger& logger);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) const;
  void log(OrtLoggingLevel level, const std::string& message) const;

  SessionOptions options_;
  Ort::Logger logger_;
};

}  // namespace syclone::ort
