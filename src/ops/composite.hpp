// A fused op that is known by its name, so that an operator and its tuned kernels share no header.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "ir/registry.hpp"

namespace syclone::ops {

/// An operator's file gives it a `Rule` and makes nodes of it:
///
///     constexpr Composite::Rule swish{"Swish", infer_swish, expand_swish};
///     ir::make<Composite>({x}, swish, ir::Attributes{{"beta", 1.0F}});
///
/// It then runs on every device, and has a gradient, through its composition. A back end that has a
/// kernel for it registers that under the same name:
///
///     add_lowering(kernels, lower_swish, supports_swish, "Swish");
class Composite final : public ir::FusedOp {
 public:
  struct Rule {
    std::string_view name;  ///< A literal, which no other rule has.
    ir::Type (*infer)(const Composite& op, const ir::Operands& operands);
    ir::Value (*expand)(const Composite& op, std::span<const ir::Value> operands);
  };

  explicit Composite(const Rule& rule, ir::Attributes attributes = {})
      : rule_(rule), attributes_(std::move(attributes)) {}

  /// Throws `Error` unless it was made with such an attribute, of this type.
  template <class T>
  [[nodiscard]] const T& get(const std::string& name) const {
    const auto found = attributes_.find(name);
    const T* value = found == attributes_.end() ? nullptr : std::get_if<T>(&found->second);
    if (value == nullptr)
      fail("internal error: ", rule_.name, " has no attribute '", name, "' of this type");
    return *value;
  }
  [[nodiscard]] std::int64_t integer(const std::string& name) const {
    return get<std::int64_t>(name);
  }

  [[nodiscard]] std::string_view kind() const override { return rule_.name; }
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return rule_.infer(*this, operands);
  }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override {
    return rule_.expand(*this, operands);
  }

 private:
  Rule rule_;
  ir::Attributes attributes_;
};

}  // namespace syclone::ops
