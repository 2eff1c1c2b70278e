#include "formats/tables/pair_list.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "formats/bytes/mapped_file.hpp"
#include "formats/images/image.hpp"
#include "formats/tables/table.hpp"
#include "formats/tensors/pickle.hpp"

namespace throng {
namespace {

/// From protocol 2 on a pickle opens with 0x80; before, one of a tuple or list opens with one of these.
bool is_pickle(std::string_view bytes) {
  return bytes.starts_with('\x80') || bytes.starts_with("((") || bytes.starts_with("(]") || bytes.starts_with("]q") ||
         bytes.starts_with("(lp");
}

PairList read_pickled_pairs(const MappedFile& file) {
  const std::string what = "the verification set " + file.path().string();
  const Pickle pickle(file.bytes(), what);
  const PickleValue& root = pickle.root();
  const auto is_sequence = [](const PickleValue& value) { return value.kind == PickleValue::Kind::kSequence; };
  const auto flags = is_sequence(root) && root.items.size() == 2 ? pickled_integers(*root.items[1]) : std::nullopt;
  if (!flags || !is_sequence(*root.items[0])) {
    throw InputError("{} is not a pickle of (images, flags). Give an insightface .bin, such as lfw.bin.", what);
  }
  const std::vector<const PickleValue*>& images = root.items[0]->items;
  if (images.size() != 2 * flags->size()) {
    throw InputError("{} has {} images for {} pairs. It needs two a pair.", what, images.size(), flags->size());
  }
  PairList list;
  std::map<const PickleValue*, int64_t> numbers;  // an image that the pickle shares is kept once
  const auto number_of = [&](size_t index) {
    const auto [known, is_new] = numbers.emplace(images[index], std::ssize(list.images));
    if (is_new) {
      std::optional<std::string> bytes = pickled_bytes(*images[index]);
      if (!bytes)
        throw InputError("{}: image {} is neither bytes nor a uint8 array. Write the set again.", what, index);
      list.images.push_back(std::move(*bytes));
      list.names.push_back(fmt::format("image {}", index));
    }
    return known->second;
  };
  for (size_t pair = 0; pair < flags->size(); ++pair) {
    list.pairs.push_back({number_of(2 * pair), number_of(2 * pair + 1)});
    list.same.push_back((*flags)[pair] > 0);
  }
  return list;
}

struct NamedPair {
  std::string first;
  std::string second;
  bool same;
};

std::optional<std::string> lfw_image(const std::string& person, const std::string& field) {
  const std::optional<int64_t> number = parse_integer(field);
  if (!number || *number < 0) return std::nullopt;
  return fmt::format("{0}/{0}_{1:04}.jpg", person, *number);
}

std::optional<NamedPair> parse_pair(const std::vector<std::string>& fields) {
  if (fields.size() == 3 && named_like_image(fields[0]) && named_like_image(fields[1])) {
    const std::string flag = lower_case(fields[2]);
    const bool same = flag == "true" || parse_integer(flag) == 1;
    if (!same && flag != "false" && parse_integer(flag) != 0 && parse_integer(flag) != -1) return std::nullopt;
    return NamedPair{fields[0], fields[1], same};
  }
  if (fields.size() != 3 && fields.size() != 4) return std::nullopt;
  const std::string& other = fields[fields.size() == 3 ? 0 : 2];
  const std::optional<std::string> first = lfw_image(fields[0], fields[1]);
  const std::optional<std::string> second = lfw_image(other, fields.back());
  if (!first || !second) return std::nullopt;
  return NamedPair{*first, *second, other == fields[0]};
}

/// The numbers of a `folds pairs` or `pairs` line, and none for any other row.
std::vector<int64_t> parse_counts(const std::vector<std::string>& fields) {
  std::vector<int64_t> counts;
  for (const std::string& field : fields) {
    const std::optional<int64_t> count = parse_integer(field);
    if (fields.size() > 2 || !count || *count < 0 || *count > INT32_MAX) return {};
    counts.push_back(*count);
  }
  return counts;
}

/// A row of column names, or a title: it names no image, by number or by file.
bool is_heading(const std::vector<std::string>& fields) {
  return fields[0].starts_with('#') || std::ranges::none_of(fields, [](const std::string& field) {
           return parse_number(field).has_value() || named_like_image(field);
         });
}

/// Spreads matches and mismatches evenly over a list whose `leading` pairs are one kind. Each keeps its order.
void interleave(PairList& list, int64_t leading) {
  const int64_t trailing = std::ssize(list.pairs) - leading;
  const auto place = [&](int64_t pair) { return pair < leading ? pair * trailing : (pair - leading) * leading; };
  std::vector<int64_t> order(list.pairs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, place);
  const auto pairs = list.pairs;
  const std::vector<bool> same = list.same;
  for (size_t i = 0; i < order.size(); ++i) {
    list.pairs[i] = pairs[order[i]];
    list.same[i] = same[order[i]];
  }
}

PairList read_text_pairs(const Path& path) {
  TableReader table(path, "the pair list");
  PairList list;
  std::map<std::string, int64_t> numbers;
  const auto number_of = [&](const std::string& name) {
    const auto [known, is_new] = numbers.emplace(name, std::ssize(list.names));
    if (is_new) {
      list.names.push_back(name);
      list.lines.push_back(table.line());
    }
    return known->second;
  };
  std::vector<int64_t> counts;
  while (table.next()) {
    if (table.fields()[0].starts_with('#')) continue;
    if (const std::optional<NamedPair> pair = parse_pair(table.fields())) {
      list.pairs.push_back({number_of(pair->first), number_of(pair->second)});
      list.same.push_back(pair->same);
    } else if (list.pairs.empty() && counts.empty() && !parse_counts(table.fields()).empty()) {
      counts = parse_counts(table.fields());
    } else if (!list.pairs.empty() || !is_heading(table.fields())) {
      table.refuse("this is not a pair. Write `name i j`, `name i name j` or `image image 1|0`.");
    }
  }
  // LFW's first line counts the matches alone, and other lists count all pairs.
  const int64_t stated = std::accumulate(counts.begin(), counts.end(), int64_t{1}, std::multiplies<>());
  if (!counts.empty() && std::ssize(list.pairs) != 2 * stated && std::ssize(list.pairs) != stated) {
    throw InputError(
        "the pair list {} has {} pairs, but its first line promises {}. Restore the list, or correct or remove that "
        "line.",
        path.string(), list.pairs.size(), 2 * stated);
  }
  if (list.pairs.empty()) return list;
  const auto change = std::find(list.same.begin(), list.same.end(), !list.same[0]);
  if (change != list.same.end() && std::find(change, list.same.end(), list.same[0]) == list.same.end()) {
    log_info("{} has no folds, so its matches and mismatches are dealt evenly to ten.", path.string());
    interleave(list, change - list.same.begin());
  }
  return list;
}

}  // namespace

PairList read_pair_list(const Path& path) {
  const MappedFile file(path, "the pair list");
  PairList list = is_pickle(file.bytes()) ? read_pickled_pairs(file) : read_text_pairs(path);
  if (list.pairs.empty()) {
    throw InputError("the pair list {} holds no pairs. Give a pairs.txt or an insightface .bin.", path.string());
  }
  return list;
}

}  // namespace throng
