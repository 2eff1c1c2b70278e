#include "formats/pt2/guards.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>

#include "core/text.hpp"

namespace throng::pt2 {
namespace {

constexpr size_t kLongestGuard = 4096;  ///< which bounds the depth of the recursion

struct Operation {
  std::string_view sign;
  int strength;
  double (*apply)(double, double);
};

// A sign stands before any that it begins with.
// clang-format off
constexpr auto kOperations = std::to_array<Operation>({
    {"or", 1, [](double a, double b) -> double { return a != 0 || b != 0; }},
    {"and", 2, [](double a, double b) -> double { return a != 0 && b != 0; }},
    {"==", 3, [](double a, double b) -> double { return a == b; }},
    {"!=", 3, [](double a, double b) -> double { return a != b; }},
    {"<=", 3, [](double a, double b) -> double { return a <= b; }},
    {">=", 3, [](double a, double b) -> double { return a >= b; }},
    {"<", 3, [](double a, double b) -> double { return a < b; }},
    {">", 3, [](double a, double b) -> double { return a > b; }},
    {"+", 4, [](double a, double b) { return a + b; }},
    {"-", 4, [](double a, double b) { return a - b; }},
    {"**", 7, [](double a, double b) { return std::pow(a, b); }},
    {"*", 5, [](double a, double b) { return a * b; }},
    {"//", 5, [](double a, double b) { return std::floor(a / b); }},
    {"/", 5, [](double a, double b) { return a / b; }},
    {"%", 5, [](double a, double b) { return a - b * std::floor(a / b); }},
});
// clang-format on
constexpr int kStrengthOfNot = 2;
constexpr int kStrengthOfMinus = 6;

/// Reads an expression and works it out as it goes.
class Calculator {
 public:
  Calculator(std::string_view text, std::span<const int64_t> sizes) : rest_(text), sizes_(sizes) {}

  std::optional<bool> result() {
    const double value = expression(0);
    return is_understood_ && rest_.empty() && std::isfinite(value) ? std::optional(value != 0) : std::nullopt;
  }

 private:
  bool take(std::string_view word) {
    rest_ = trim(rest_);
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  double give_up() {
    is_understood_ = false;
    rest_ = {};
    return 0;
  }

  double closed_by(std::string_view bracket, double value) { return take(bracket) ? value : give_up(); }

  /// As far as operations bind more strongly than `weaker`.
  double expression(int weaker) {
    double value = operand();
    while (true) {
      rest_ = trim(rest_);
      const auto* next =
          std::ranges::find_if(kOperations, [&](const Operation& each) { return rest_.starts_with(each.sign); });
      if (next == kOperations.end() || next->strength <= weaker) return value;
      take(next->sign);
      value = next->apply(value, expression(next->strength));
    }
  }

  double extreme(double sign) {
    double largest = sign * expression(0);
    while (take(",")) largest = std::max(largest, sign * expression(0));
    return closed_by(")", sign * largest);
  }

  double size() {
    constexpr std::string_view kSize = ".size()[";
    rest_.remove_prefix(std::min(rest_.find('.'), rest_.size()));
    const double axis = take(kSize) ? closed_by("]", expression(0)) : give_up();
    return axis >= 0 && axis < static_cast<double>(sizes_.size())
               ? static_cast<double>(sizes_[static_cast<size_t>(axis)])
               : give_up();
  }

  double operand() {
    if (take("(") || take("torch.sym_float(") || take("float(")) return closed_by(")", expression(0));
    if (take("-")) return -expression(kStrengthOfMinus);
    if (take("not ")) return expression(kStrengthOfNot) == 0 ? 1 : 0;
    if (take("max(")) return extreme(1);
    if (take("min(")) return extreme(-1);
    if (take("math.floor(")) return closed_by(")", std::floor(expression(0)));
    if (take("math.ceil(")) return closed_by(")", std::ceil(expression(0)));
    if (take("math.trunc(")) return closed_by(")", std::trunc(expression(0)));
    if (take("L[")) return size();
    double number = 0;
    const auto [end, fault] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (fault != std::errc()) return give_up();
    rest_.remove_prefix(end - rest_.data());
    return number;
  }

  std::string_view rest_;
  std::span<const int64_t> sizes_;
  bool is_understood_ = true;
};

}  // namespace

std::optional<bool> guard_holds(std::string_view guard, const std::array<int64_t, 4>& sizes) {
  return guard.size() > kLongestGuard ? std::nullopt : Calculator(guard, sizes).result();
}

}  // namespace throng::pt2
