// From TOML text and overrides to a checked Deck.
#include <fmt/ranges.h>
// toml++ asserts, or with NDEBUG assumes, that a key follows "[", just before it reports that none does.
#undef NDEBUG
#define TOML_ASSERT(promise) static_cast<void>(0)
#include <toml++/toml.h>

#include <algorithm>
#include <optional>

#include "config/key_hints.hpp"
#include "config/sections.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace throng {
namespace {

/// No key has more parts. Without a bound, a key of thousands would take long to refuse.
constexpr int64_t kMostKeyParts = 8;

std::optional<Scalar> scalar_of(const toml::node& node) {
  if (node.is_boolean()) return node.as_boolean()->get();
  if (node.is_integer()) return node.as_integer()->get();
  if (node.is_floating_point()) return node.as_floating_point()->get();
  if (node.is_string()) return node.as_string()->get();
  return std::nullopt;
}

/// Empty for what no key takes: dates, and lists of lists or tables.
std::optional<Value> value_of(const toml::node& node) {
  if (!node.is_array()) return scalar_of(node);
  std::vector<Scalar> items;
  for (const toml::node& element : *node.as_array()) {
    std::optional<Scalar> item = scalar_of(element);
    if (!item) return std::nullopt;
    items.push_back(std::move(*item));
  }
  return items;
}

/// An override's value: TOML if it is that, else a list or a string written without quotes.
Value loose_value(std::string_view text, bool wants_text) {
  const bool quoted = text.starts_with('"') || text.starts_with('\'');
  if (wants_text && !quoted) return Scalar(std::string(text));
  try {
    return value_of(*toml::parse(fmt::format("v = {}", text)).get("v")).value_or(Scalar(std::string(text)));
  } catch (const toml::parse_error&) {
    if (text.starts_with('.') && text.find('/') == std::string_view::npos) {
      const Value number = loose_value(fmt::format("0{}", text), false);  // TOML has no ".5"
      if (std::get_if<double>(std::get_if<Scalar>(&number)) != nullptr) return number;
    }
    if (!text.starts_with('[') || !text.ends_with(']')) return Scalar(std::string(text));
  }
  std::vector<Scalar> items;
  for (std::string_view rest = text.substr(1, text.size() - 2); !trim(rest).empty();) {
    const std::string_view item = rest.substr(0, rest.find(','));
    const Value value = loose_value(trim(item), false);
    items.push_back(std::holds_alternative<Scalar>(value) ? std::get<Scalar>(value) : Scalar(std::string(item)));
    rest.remove_prefix(std::min(rest.size(), item.size() + 1));
  }
  return items;
}

std::string_view line_of(std::string_view text, size_t number) {
  for (; number > 1 && text.find('\n') != std::string_view::npos; --number) text.remove_prefix(text.find('\n') + 1);
  return trim(text.substr(0, text.find('\n'))).substr(0, 120);
}

std::string_view syntax_hint(std::string_view line) {
  if (line.find("\u201C") != std::string_view::npos || line.find("\u201D") != std::string_view::npos) {
    return "Replace the curly quotes by straight ones.";
  }
  if (line.find('\\') != std::string_view::npos) return "Write a path with forward slashes.";
  if (trim(line.substr(0, line.find('='))).ends_with("size")) return "Write size = 112, or size = [height, width].";
  return "A deck is TOML: [section] lines, and key = value with text in quotes and a point for decimals.";
}

class DeckReader {
 public:
  explicit DeckReader(Deck& deck) : deck_(deck), table_(key_table(deck)) {}

  void read_text(const std::string& text) {
    try {
      read_table(toml::parse(text), "");
    } catch (const toml::parse_error& error) {
      const std::string_view line = line_of(text, error.source().begin.line);
      throw InputError("{}, line {} ({}): {}. {}", deck_.file, error.source().begin.line, line, error.description(),
                       syntax_hint(line));
    }
  }

  void read_override(const std::string& assignment) {
    if (std::ssize(assignment) > kMaxDeckBytes) {
      throw InputError("an override is longer than the limit of {}. Check it.", format_bytes(kMaxDeckBytes));
    }
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) {
      problems_.push_back(
          fmt::format("\"{}\" on the command line is not an override. Write key=value with no spaces, "
                      "as in optimizer.lr=0.2.",
                      assignment));
      return;
    }
    const std::string name(trim(std::string_view(assignment).substr(0, equals)));
    const Key* key = table_.find(name);
    const std::string_view value = trim(std::string_view(assignment).substr(equals + 1));
    const bool is_list = value.starts_with('[') && value.ends_with(']');
    const bool wants_text = key != nullptr && (key->is_text || (key->is_text_or_list && !is_list));
    assign(name, loose_value(value, wants_text), "command line");
  }

  void finish() {
    for (const Key& key : table_.keys()) {
      if (key.is_required && problems_.empty() && !deck_.has(key.name)) {
        problems_.push_back(
            fmt::format("{} does not set {}, which must be {}. {}", deck_.file, key.name, key.expects, key.help));
      }
    }
    if (!problems_.empty()) throw InputError("{}", fmt::join(problems_, "\nerror: "));
  }

 private:
  void read_table(const toml::table& table, const std::string& prefix) {
    for (const auto& [key, node] : table) {
      const std::string name = prefix + std::string(key.str());
      if (node.is_table() && table_.find(name) == nullptr && std::ranges::count(name, '.') < kMostKeyParts) {
        read_table(*node.as_table(), name + ".");
      } else {
        assign(name, value_of(node), fmt::format("{}, line {}", deck_.file, key.source().begin.line));
      }
    }
  }

  void assign(const std::string& name, const std::optional<Value>& value, const std::string& origin) {
    const Key* key = table_.find(name);
    if (key == nullptr) {  // NOLINT(bugprone-branch-clone): the check cannot tell format strings apart
      problems_.push_back(
          fmt::format("{} ({}) is not a key. Did you mean {}?", name, origin, likely_key(name, table_)));
    } else if (!value) {
      problems_.push_back(fmt::format("{} ({}) must be {}.", name, origin, key->expects));
    } else if (const std::string problem = key->set(*value); !problem.empty()) {
      problems_.push_back(fmt::format("{} = {} ({}) {}", name, to_toml(*value), origin, problem));
    }
    deck_.origins[name] = origin;
  }

  Deck& deck_;
  KeyTable table_;
  std::vector<std::string> problems_;
};

}  // namespace

Deck parse_deck(const std::string& text, const std::string& file, const std::vector<std::string>& overrides) {
  Deck deck;
  deck.file = file;
  deck.output = (Path("runs") / Path(file).stem()).string();
  DeckReader reader(deck);
  reader.read_text(decode_text(text));
  for (const std::string& assignment : overrides) reader.read_override(assignment);
  reader.finish();

  if (deck.output.empty()) deck.refuse("output", "must name a folder.");
  resolve_backbone_keys(deck);
  resolve_data_keys(deck);
  resolve_train_keys(deck);
  resolve_head_keys(deck);
  resolve_contrastive_keys(deck);
  resolve_distil_keys(deck);
  resolve_validation_keys(deck);
  resolve_job_keys(deck);
  return deck;
}

Deck load_deck(const Path& path, const std::vector<std::string>& overrides) {
  return parse_deck(read_file(path, "the deck", kMaxDeckBytes), path.string(), overrides);
}

}  // namespace throng
