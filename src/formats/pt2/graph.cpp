#include "formats/pt2/graph.hpp"

#include <algorithm>

namespace throng::pt2 {
namespace {

std::vector<int> values_in(const std::vector<Argument>& arguments) {
  std::vector<int> values;
  for (const Argument& argument : arguments) std::ranges::copy(argument.values(), std::back_inserter(values));
  return values;
}

}  // namespace

double Value::example_elements() const {
  double elements = 1;
  for (const Dimension& dimension : shape) elements *= static_cast<double>(dimension.example);
  return elements;
}

std::vector<int> Argument::values() const {
  return kind == Kind::kValue ? std::vector{static_cast<int>(integer)} : values_in(items);
}

std::vector<int> Node::input_values() const {
  std::vector<int> values = values_in(inputs);
  if (only_if != kNoValue) values.push_back(only_if);
  return values;
}

std::vector<int> Node::output_values() const { return values_in(outputs); }

const Argument* Node::input(std::string_view name) const {
  const auto found = std::ranges::find(inputs, name, &Argument::name);
  return found == inputs.end() ? nullptr : &*found;
}

std::string Node::describe() const {
  constexpr std::string_view kPrefix = "torch.ops.";
  return fmt::format("{} in {}", target.substr(target.starts_with(kPrefix) ? kPrefix.size() : 0),
                     module.empty() ? "the model's own forward()" : module);
}

}  // namespace throng::pt2
