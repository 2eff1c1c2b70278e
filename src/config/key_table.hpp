// The table of a deck's keys. One entry drives a key's parsing, its validation, the resolved deck and the reference
// page.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/framing.hpp"

namespace throng {

using Scalar = std::variant<bool, int64_t, double, std::string>;
using Value = std::variant<Scalar, std::vector<Scalar>>;

/// As TOML writes it.
std::string to_toml(const Value& value);

struct Bounds {
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
  bool low_open = false;
  bool high_open = false;

  static Bounds at_least(double low) { return {low}; }
  static Bounds positive() { return {.low_open = true}; }
  static Bounds between(double low, double high) { return {low, high}; }
  static Bounds fraction() { return {0, 1}; }
  static Bounds below_one() { return {0, 1, false, true}; }

  bool holds(double value) const;
  /// "at least 1", "in (0, 1]".
  std::string describe() const;
};

struct Key {
  std::string name;
  std::string help;
  std::string expects;  ///< completes "must be ..."
  /// Stores the value, or returns what is wrong with it, to follow "key = value (where) ".
  std::function<std::string(const Value&)> set;
  std::function<Value()> get;
  bool is_text = false;
  bool is_required = false;
  bool defines_run = true;
  bool is_text_or_list = false;  ///< an override in brackets is a list, and any other is text

  Key& required() {
    is_required = true;
    return *this;
  }
  /// The key may change when a run is resumed.
  Key& operational() {
    defines_run = false;
    return *this;
  }
};

/// Each call binds a key to a field, whose present value is the default. The fields must outlive the table.
class KeyTable {
 public:
  Key& flag(std::string name, bool& field, std::string help);
  Key& integer(std::string name, int64_t& field, Bounds bounds, std::string help);
  Key& number(std::string name, double& field, Bounds bounds, std::string help);
  /// A size in bytes, written as a number or as "512MiB".
  Key& size(std::string name, int64_t& field, int64_t least, std::string help);
  /// One number for a square, or [height, width]. Each side is at least `least`.
  Key& image_size(std::string name, ImageSize& field, int64_t least, std::string help);
  Key& text(std::string name, std::string& field, std::string help);
  Key& path(std::string name, std::string& field, std::string help);
  Key& choice(std::string name, std::string& field, const std::vector<std::string>& choices, std::string help);
  Key& integers(std::string name, std::vector<int64_t>& field, Bounds bounds, std::string help);
  Key& numbers(std::string name, std::vector<double>& field, Bounds bounds, std::string help);
  Key& texts(std::string name, std::vector<std::string>& field, std::string help);
  Key& paths(std::string name, std::vector<std::string>& field, std::string help);
  /// The same, but a list of one is written as that path alone.
  Key& path_or_paths(std::string name, std::vector<std::string>& field, std::string help);

  /// `choices` names the enumeration's values in their order.
  template <class Enum>
  Key& choice(std::string name, Enum& field, const std::vector<std::string>& choices, std::string help) {
    return indexed_choice(
        std::move(name), choices, std::move(help), [&field](size_t index) { field = static_cast<Enum>(index); },
        [&field, choices] { return choices.at(static_cast<size_t>(field)); });
  }

  const std::vector<Key>& keys() const { return keys_; }
  /// Null for an unknown name.
  const Key* find(const std::string& name) const;

 private:
  Key& indexed_choice(std::string name, const std::vector<std::string>& choices, std::string help,
                      std::function<void(size_t)> store, std::function<std::string()> load);

  std::vector<Key> keys_;
};

}  // namespace throng
