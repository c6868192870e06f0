// A convolution that is one stage of a fused op.
#pragma once

#include "ops/nn/conv.hpp"

namespace syclone::cpu {

/// The types of one stage's operands and result.
struct StageTypes {
  const ops::Conv* conv;
  std::size_t offset;  ///< From its own operands' positions to those in the group.
  ir::Operands operands{};
  ir::Type result{};
};

/// Lets a stage see the group's lowering as that of a node of its own.
class StageLowering final : public Lowering {
 public:
  StageLowering(Lowering& whole, const StageTypes& types, const View& image)
      : whole_(whole),
        types_(types),
        image_(image),
        factor_type_(is_float(whole.type().dtype) ? whole.factor_type() : DType::float32) {}

  Emitter& emitter() override { return whole_.emitter(); }
  [[nodiscard]] const ir::Operands& operands() const override { return types_.operands; }
  [[nodiscard]] const ir::Type& type() const override { return types_.result; }
  [[nodiscard]] DType storage() const override { return DType::float32; }
  [[nodiscard]] DType factor_type() const override { return factor_type_; }
  [[nodiscard]] bool allows_tf32() const override { return whole_.allows_tf32(); }
  [[nodiscard]] OperandFacts facts(std::size_t operand) const override {
    return operand == 0 ? OperandFacts{} : whole_.facts(operand + types_.offset);
  }
  View input(std::size_t operand) override {
    return operand == 0 ? image_ : whole_.input(operand + types_.offset);
  }
  View prepared(std::size_t operand, const std::string& key, const Recipe& recipe,
                const Undo& undo) override {
    return operand == 0 ? recipe(emitter(), image_)
                        : whole_.prepared(operand + types_.offset, key, recipe, undo);
  }

 private:
  Lowering& whole_;
  const StageTypes& types_;
  View image_;
  DType factor_type_;
};

}  // namespace syclone::cpu
