#include "tower/exported/numbers.hpp"

#include <ATen/core/ivalue.h>

#include <cmath>
#include <map>

namespace throng::exported {
namespace {

/// Numbers are worked as doubles, which are exact for any size that a tensor can have.
struct Rule {
  enum Result { kLikeOperands, kInteger, kReal, kBool };

  size_t operands;
  Result result;
  double (*compute)(double, double);
};

const std::map<std::string, Rule>& rules() {
  using enum Rule::Result;
  // clang-format off
  static const std::map<std::string, Rule> all{
      {"add", {2, kLikeOperands, [](double a, double b) { return a + b; }}},
      {"sub", {2, kLikeOperands, [](double a, double b) { return a - b; }}},
      {"mul", {2, kLikeOperands, [](double a, double b) { return a * b; }}},
      {"floordiv", {2, kLikeOperands, [](double a, double b) { return std::floor(a / b); }}},
      {"mod", {2, kLikeOperands, [](double a, double b) { return a - b * std::floor(a / b); }}},
      {"pow", {2, kLikeOperands, [](double a, double b) { return std::pow(a, b); }}},
      {"sym_max", {2, kLikeOperands, [](double a, double b) { return std::max(a, b); }}},
      {"sym_min", {2, kLikeOperands, [](double a, double b) { return std::min(a, b); }}},
      {"neg", {1, kLikeOperands, [](double a, double) { return -a; }}},
      {"pos", {1, kLikeOperands, [](double a, double) { return a; }}},
      {"truediv", {2, kReal, [](double a, double b) { return a / b; }}},
      {"sym_float", {1, kReal, [](double a, double) { return a; }}},
      {"sym_sqrt", {1, kReal, [](double a, double) { return std::sqrt(a); }}},
      {"sym_int", {1, kInteger, [](double a, double) { return std::trunc(a); }}},
      {"trunc", {1, kInteger, [](double a, double) { return std::trunc(a); }}},
      {"floor", {1, kInteger, [](double a, double) { return std::floor(a); }}},
      {"ceil", {1, kInteger, [](double a, double) { return std::ceil(a); }}},
      {"eq", {2, kBool, [](double a, double b) -> double { return a == b; }}},
      {"ne", {2, kBool, [](double a, double b) -> double { return a != b; }}},
      {"lt", {2, kBool, [](double a, double b) -> double { return a < b; }}},
      {"le", {2, kBool, [](double a, double b) -> double { return a <= b; }}},
      {"gt", {2, kBool, [](double a, double b) -> double { return a > b; }}},
      {"ge", {2, kBool, [](double a, double b) -> double { return a >= b; }}},
      {"and_", {2, kBool, [](double a, double b) -> double { return a != 0 && b != 0; }}},
      {"or_", {2, kBool, [](double a, double b) -> double { return a != 0 || b != 0; }}},
      {"sym_not", {1, kBool, [](double a, double) -> double { return a == 0; }}},
      {"truth", {1, kBool, [](double a, double) -> double { return a != 0; }}},
  };
  // clang-format on
  return all;
}

constexpr std::string_view kChoiceName = "sym_ite";

/// Reading a tensor, as the condition of torch.cond, waits for the device.
double number_in(const c10::IValue& operand) {
  return (operand.isTensor() ? operand.toTensor().item() : operand.toScalar()).toDouble();
}

}  // namespace

bool is_number_operator(const std::string& target, size_t operands) {
  const size_t dot = target.rfind('.');
  const std::string module = target.substr(0, dot);
  const std::string name = target.substr(dot + 1);
  if (module != "_operator" && module != "torch" && module != "math") return false;
  return name == kChoiceName ? operands == 3 : rules().contains(name) && rules().at(name).operands == operands;
}

c10::IValue compute_number(const std::string& name, const std::vector<c10::IValue>& operands) {
  if (name == kChoiceName) return operands[number_in(operands[0]) != 0 ? 1 : 2];
  const Rule& rule = rules().at(name);
  const double result = rule.compute(number_in(operands.front()), operands.size() > 1 ? number_in(operands.back()) : 0);
  TORCH_CHECK(std::isfinite(result), "a size was divided by 0, or is no number");
  if (rule.result == Rule::kBool) return result != 0;
  const bool has_real = operands.front().isDouble() || operands.back().isDouble() || result != std::trunc(result);
  if (rule.result == Rule::kReal || (rule.result == Rule::kLikeOperands && has_real)) return result;
  TORCH_CHECK(std::abs(result) < 0x1p53, "a size is too large");
  return static_cast<int64_t>(result);
}

}  // namespace throng::exported
