#include "config/key_table.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace throng {
namespace {

/// Keeps every product of two counts, and every conversion to int, in range.
constexpr double kLargestCount = std::numeric_limits<int32_t>::max();

/// Stores a scalar, or returns what is wrong with it.
template <class T>
using Reader = std::function<std::string(const Scalar&, T&)>;

std::string must_be(const std::string& expects) { return fmt::format("must be {}.", expects); }

std::optional<double> as_number(const Scalar& scalar) {
  if (const auto* whole = std::get_if<int64_t>(&scalar)) return static_cast<double>(*whole);
  if (const auto* real = std::get_if<double>(&scalar)) return *real;
  return std::nullopt;
}

template <class T>
std::string expectation(const Bounds& bounds) {
  return fmt::format("{} {}", std::is_integral_v<T> ? "a whole number" : "a number", bounds.describe());
}

template <class T>
Reader<T> number_reader(Bounds bounds) {
  return [bounds](const Scalar& scalar, T& field) -> std::string {
    const std::optional<double> number = as_number(scalar);
    if (!number || (std::is_integral_v<T> && *number != std::floor(*number))) {
      return must_be(expectation<T>(bounds)) +
             (std::holds_alternative<std::string>(scalar) ? " Write digits, without quotes." : "");
    }
    if (!bounds.holds(*number)) {
      const bool percent = bounds.high == 1 && *number > 1 && *number <= 100;
      return must_be(bounds.describe()) + (percent ? fmt::format(" For {}%, write {}.", *number, *number / 100) : "");
    }
    if (std::is_integral_v<T> && std::isinf(bounds.high) && *number > kLargestCount) {
      return must_be(fmt::format("at most {}", kLargestCount));
    }
    field = static_cast<T>(*number);
    return {};
  };
}

Reader<std::string> text_reader() {
  return [](const Scalar& scalar, std::string& field) -> std::string {
    if (!std::holds_alternative<std::string>(scalar)) return must_be("text in quotes");
    field = std::get<std::string>(scalar);
    return {};
  };
}

Reader<std::string> path_reader() {
  return [](const Scalar& scalar, std::string& field) -> std::string {
    const auto* text = std::get_if<std::string>(&scalar);
    if (text == nullptr) return must_be("a path in quotes");
    try {
      field = expand_path(*text, "");
    } catch (const InputError& error) {
      return std::string(trim(error.what()));
    }
    return {};
  };
}

template <class T>
Key scalar_key(std::string name, T& field, std::string help, const std::string& expects, const Reader<T>& read) {
  return {std::move(name),
          std::move(help),
          expects,
          [&field, expects, read](const Value& value) {
            const auto* scalar = std::get_if<Scalar>(&value);
            return scalar != nullptr ? read(*scalar, field) : must_be(expects + ", not a list");
          },
          [&field] { return Value(Scalar(field)); },
          std::is_same_v<T, std::string>};
}

/// A key that holds a list. A lone value stands for a list of one.
template <class T>
Key list_key(std::string name, std::vector<T>& field, std::string help, const std::string& each,
             const Reader<T>& read) {
  return {std::move(name), std::move(help), "a list, each " + each,
          [&field, read](const Value& value) -> std::string {
            const auto* list = std::get_if<std::vector<Scalar>>(&value);
            field.clear();
            for (const Scalar& item : list != nullptr ? *list : std::vector{std::get<Scalar>(value)}) {
              const std::string problem = read(item, field.emplace_back());
              if (problem.empty()) continue;
              return fmt::format("holds {}, which {}{}", to_toml(item), problem,
                                 list != nullptr ? "" : " A list is written [a, b].");
            }
            return {};
          },
          [&field] { return Value(std::vector<Scalar>(field.begin(), field.end())); }};
}

std::string toml_string(const std::string& text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += code < 0x20 || code == 0x7F ? fmt::format("\\u{:04x}", code) : std::string(1, letter);
  }
  return quoted + '"';
}

}  // namespace

std::string to_toml(const Value& value) {
  if (const auto* list = std::get_if<std::vector<Scalar>>(&value)) {
    std::vector<std::string> items;
    items.reserve(list->size());
    for (const Scalar& item : *list) items.push_back(to_toml(item));
    return fmt::format("[{}]", fmt::join(items, ", "));
  }
  const auto& scalar = std::get<Scalar>(value);
  if (const auto* text = std::get_if<std::string>(&scalar)) return toml_string(*text);
  return std::visit([](const auto& plain) { return fmt::format("{}", plain); }, scalar);
}

bool Bounds::holds(double value) const {
  return std::isfinite(value) && (low_open ? value > low : value >= low) && (high_open ? value < high : value <= high);
}

std::string Bounds::describe() const {
  if (std::isinf(high)) return fmt::format("{} {}", low_open ? "above" : "at least", low);
  return fmt::format("in {}{}, {}{}", low_open ? '(' : '[', low, high, high_open ? ')' : ']');
}

Key& KeyTable::flag(std::string name, bool& field, std::string help) {
  const Reader<bool> read = [](const Scalar& scalar, bool& stored) -> std::string {
    if (!std::holds_alternative<bool>(scalar)) return must_be("true or false, without quotes");
    stored = std::get<bool>(scalar);
    return {};
  };
  return keys_.emplace_back(scalar_key(std::move(name), field, std::move(help), "true or false", read));
}

Key& KeyTable::integer(std::string name, int64_t& field, Bounds bounds, std::string help) {
  return keys_.emplace_back(scalar_key(std::move(name), field, std::move(help), expectation<int64_t>(bounds),
                                       number_reader<int64_t>(bounds)));
}

Key& KeyTable::number(std::string name, double& field, Bounds bounds, std::string help) {
  return keys_.emplace_back(
      scalar_key(std::move(name), field, std::move(help), expectation<double>(bounds), number_reader<double>(bounds)));
}

Key& KeyTable::size(std::string name, int64_t& field, int64_t least, std::string help) {
  const std::string expects = fmt::format("a size of at least {}, as in \"512MiB\"", format_bytes(least));
  const Reader<int64_t> read = [least, expects](const Scalar& scalar, int64_t& stored) -> std::string {
    const auto* text = std::get_if<std::string>(&scalar);
    try {
      stored = parse_bytes(text != nullptr ? *text : to_toml(scalar), "");
    } catch (const InputError&) {
      return must_be(expects);
    }
    return stored >= least ? "" : must_be(expects);
  };
  return keys_.emplace_back(scalar_key(std::move(name), field, std::move(help), expects, read));
}

Key& KeyTable::image_size(std::string name, ImageSize& field, int64_t least, std::string help) {
  const std::string expects =
      fmt::format("a whole number in [{}, {}], or two of them as [height, width]", least, kLargestInputSide);
  auto set = [&field, least, expects](const Value& value) -> std::string {
    const auto* text = std::get_if<std::string>(std::get_if<Scalar>(&value));
    const std::optional<ImageSize> size = parse_image_size(text != nullptr ? *text : to_toml(value));
    if (!size || std::min(size->height, size->width) < least) return must_be(expects);
    field = *size;
    return {};
  };
  auto get = [&field] {
    return field.is_square() ? Value(Scalar(field.height)) : Value(std::vector<Scalar>{field.height, field.width});
  };
  return keys_.emplace_back(Key{std::move(name), std::move(help), expects, std::move(set), std::move(get)});
}

Key& KeyTable::text(std::string name, std::string& field, std::string help) {
  return keys_.emplace_back(scalar_key(std::move(name), field, std::move(help), "text in quotes", text_reader()));
}

Key& KeyTable::path(std::string name, std::string& field, std::string help) {
  return keys_.emplace_back(scalar_key(std::move(name), field, std::move(help), "a path", path_reader()));
}

Key& KeyTable::choice(std::string name, std::string& field, const std::vector<std::string>& choices, std::string help) {
  return indexed_choice(
      std::move(name), choices, std::move(help), [&field, choices](size_t index) { field = choices[index]; },
      [&field] { return field; });
}

Key& KeyTable::integers(std::string name, std::vector<int64_t>& field, Bounds bounds, std::string help) {
  return keys_.emplace_back(
      list_key(std::move(name), field, std::move(help), expectation<int64_t>(bounds), number_reader<int64_t>(bounds)));
}

Key& KeyTable::numbers(std::string name, std::vector<double>& field, Bounds bounds, std::string help) {
  return keys_.emplace_back(
      list_key(std::move(name), field, std::move(help), expectation<double>(bounds), number_reader<double>(bounds)));
}

Key& KeyTable::texts(std::string name, std::vector<std::string>& field, std::string help) {
  Key& key = keys_.emplace_back(list_key(std::move(name), field, std::move(help), "text in quotes", text_reader()));
  key.is_text_or_list = true;
  return key;
}

Key& KeyTable::paths(std::string name, std::vector<std::string>& field, std::string help) {
  return keys_.emplace_back(list_key(std::move(name), field, std::move(help), "a path", path_reader()));
}

Key& KeyTable::path_or_paths(std::string name, std::vector<std::string>& field, std::string help) {
  Key& key = paths(std::move(name), field, std::move(help));
  key.expects = "a path, or a list of paths";
  key.is_text_or_list = true;
  key.set = [&field, set_list = key.set](const Value& value) {
    const auto* lone = std::get_if<Scalar>(&value);
    if (lone == nullptr) return set_list(value);
    field.resize(1);
    return path_reader()(*lone, field[0]);
  };
  key.get = [&field, get_list = key.get] { return field.size() == 1 ? Value(Scalar(field[0])) : get_list(); };
  return key;
}

Key& KeyTable::indexed_choice(std::string name, const std::vector<std::string>& choices, std::string help,
                              std::function<void(size_t)> store, std::function<std::string()> load) {
  const std::string expects = fmt::format("one of \"{}\"", fmt::join(choices, "\", \""));
  auto set = [choices, expects, store = std::move(store)](const Value& value) -> std::string {
    const auto* text = std::get_if<std::string>(std::get_if<Scalar>(&value));
    if (text == nullptr) return must_be(expects);
    const auto match = std::ranges::find(choices, lower_case(trim(*text)));
    if (match == choices.end())
      return fmt::format("{} Did you mean \"{}\"?", must_be(expects), nearest(*text, choices));
    store(match - choices.begin());
    return {};
  };
  return keys_.emplace_back(Key{std::move(name), std::move(help), expects, std::move(set),
                                [load = std::move(load)] { return Value(Scalar(load())); }, true});
}

const Key* KeyTable::find(const std::string& name) const {
  const auto key = std::ranges::find(keys_, name, &Key::name);
  return key != keys_.end() ? &*key : nullptr;
}

}  // namespace throng
