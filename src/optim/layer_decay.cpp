#include "optim/layer_decay.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace throng {
namespace {

struct RateLayer {
  std::string name;  ///< of its block, or else of the module of its first matrix
  std::vector<size_t> entries;
};

/// Not a bias, a norm's scale or a class token, whatever dimensions of 1 they have; nor a table of positions.
bool is_weight_matrix(const Entry& entry) {
  return entry.rows() > 1 && entry.size() > entry.rows() && !entry.counts_as_vector;
}

std::string module_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

/// The modules around an entry whose own names have a number, as "3" and "Mixed_5b" do, from the outermost in.
std::vector<std::string> numbered_modules(const std::string& name) {
  std::vector<std::string> modules;
  for (size_t start = 0, dot = 0; (dot = name.find('.', start)) != std::string::npos; start = dot + 1) {
    if (name.find_first_of("0123456789", start) < dot) modules.push_back(name.substr(0, dot));
  }
  return modules;
}

/// The side's parameters that train unless they are locked, in the order of their use.
std::vector<size_t> trainable_in_order(const std::vector<Entry>& entries, Entry::Side side) {
  std::vector<size_t> order;
  for (size_t index = 0; index < entries.size(); ++index) {
    const Entry& entry = entries[index];
    if (entry.side != side) continue;
    if (entry.role == Entry::Role::kTrained || (entry.role == Entry::Role::kFrozen && entry.is_locked)) {
      order.push_back(index);
    }
  }
  std::ranges::stable_sort(order, {}, [&](size_t index) { return entries[index].order_of_use; });
  return order;
}

/// For each of `order`, its block's name, or nothing. A block is a numbered module with several matrices, such as
/// "layer1.0". But one that has most of its matrices in smaller such modules, as "layer1" has, is a stage.
std::vector<std::string> find_blocks(const std::vector<Entry>& entries, const std::vector<size_t>& order) {
  std::vector<std::vector<std::string>> around_matrices;
  std::map<std::string, int> matrices;
  for (const size_t index : order) {
    if (!is_weight_matrix(entries[index])) continue;
    for (const std::string& module : around_matrices.emplace_back(numbered_modules(entries[index].name))) {
      ++matrices[module];
    }
  }
  std::map<std::string, int> in_smaller_blocks;
  for (const std::vector<std::string>& modules : around_matrices) {
    for (size_t depth = 1; depth < modules.size(); ++depth) {
      if (matrices[modules[depth]] > 1) ++in_smaller_blocks[modules[depth - 1]];
    }
  }
  std::vector<std::string> blocks;
  for (const size_t index : order) {
    const std::vector<std::string> modules = numbered_modules(entries[index].name);
    const auto block = std::ranges::find_if(modules, [&](const std::string& module) {
      return matrices[module] > 1 && 2 * in_smaller_blocks[module] <= matrices[module];
    });
    blocks.push_back(block == modules.end() ? "" : *block);
  }
  return blocks;
}

/// For a plain stack, such as VGG: each matrix opens a layer.
std::vector<RateLayer> layers_by_matrix(const std::vector<Entry>& entries, const std::vector<size_t>& order) {
  std::vector<RateLayer> layers(1);
  for (const size_t index : order) {
    if (is_weight_matrix(entries[index])) {
      if (!layers.back().name.empty()) layers.emplace_back();
      layers.back().name = module_of(entries[index].name);
    }
    layers.back().entries.push_back(index);
  }
  return layers;
}

/// From the input to the output. What lies between two blocks joins the later one, and a final norm the last.
std::vector<RateLayer> find_layers(const std::vector<Entry>& entries, Entry::Side side) {
  const std::vector<size_t> order = trainable_in_order(entries, side);
  const std::vector<std::string> blocks = find_blocks(entries, order);
  std::set<std::string> distinct(blocks.begin(), blocks.end());
  distinct.erase("");
  if (distinct.size() < 2) return layers_by_matrix(entries, order);

  std::vector<RateLayer> layers;
  std::vector<size_t> outside;  // since the last block
  const auto is_matrix = [&](size_t index) { return is_weight_matrix(entries[index]); };
  const auto add_outer_layer = [&] {
    if (outside.empty()) return;
    const auto matrix = std::ranges::find_if(outside, is_matrix);
    const std::string& name = entries[matrix == outside.end() ? outside.front() : *matrix].name;
    const bool has_own_module = matrix == outside.end() || name.ends_with("weight");  // which visual.proj has not
    layers.push_back({has_own_module ? module_of(name) : name, outside});
    outside.clear();
  };
  for (size_t place = 0; place < order.size(); ++place) {
    if (blocks[place].empty()) {
      outside.push_back(order[place]);
      continue;
    }
    if (layers.empty()) add_outer_layer();
    auto layer = std::ranges::find(layers, blocks[place], &RateLayer::name);
    if (layer == layers.end()) layer = layers.insert(layer, {blocks[place], {}});
    layer->entries.insert(layer->entries.end(), outside.begin(), outside.end());
    layer->entries.push_back(order[place]);
    outside.clear();
  }
  const auto first_matrix = std::ranges::find_if(outside, is_matrix);
  layers.back().entries.insert(layers.back().entries.end(), outside.begin(), first_matrix);
  outside.erase(outside.begin(), first_matrix);
  add_outer_layer();
  return layers;
}

double factor_of(size_t layer, size_t layers, double layer_decay) {
  return std::pow(layer_decay, static_cast<double>(layers - 1 - layer));
}

std::string describe_layers(const std::vector<RateLayer>& layers, double layer_decay) {
  constexpr size_t kShownAtEachEnd = 5;
  std::vector<std::string> shown;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    if (layer < kShownAtEachEnd || layer + kShownAtEachEnd >= layers.size()) {
      shown.push_back(fmt::format("{} {:.3g}", layers[layer].name, factor_of(layer, layers.size(), layer_decay)));
    } else if (layer == kShownAtEachEnd) {
      shown.emplace_back("...");
    }
  }
  return fmt::format("{} layer{}, whose rates it multiplies by: {}.", layers.size(), layers.size() == 1 ? "" : "s",
                     fmt::join(shown, ", "));
}

}  // namespace

std::vector<double> rate_factors(const std::vector<Entry>& entries, double layer_decay) {
  std::vector<double> factors(entries.size(), 1);
  if (layer_decay == 1) return factors;
  for (const Entry::Side side : {Entry::Side::kImage, Entry::Side::kText}) {
    const std::vector<RateLayer> layers = find_layers(entries, side);
    for (size_t layer = 0; layer < layers.size(); ++layer) {
      for (const size_t index : layers[layer].entries) factors[index] = factor_of(layer, layers.size(), layer_decay);
    }
  }
  return factors;
}

std::string describe_layer_decay(const std::vector<Entry>& entries, double layer_decay) {
  std::string line =
      "optimizer.layer_decay finds " + describe_layers(find_layers(entries, Entry::Side::kImage), layer_decay);
  if (trainable_in_order(entries, Entry::Side::kText).empty()) return line;
  return line + " In the text tower it finds " + describe_layers(find_layers(entries, Entry::Side::kText), layer_decay);
}

}  // namespace throng
