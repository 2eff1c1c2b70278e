#include "formats/tables/pair_list.hpp"

#include <map>

#include "core/error.hpp"
#include "formats/bytes/mapped_file.hpp"
#include "formats/tables/text_pairs.hpp"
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
  PairList list{.reading = "insightface's pickle"};
  std::map<const PickleValue*, int64_t> numbers;  // an image that the pickle shares is kept once
  const auto number_of = [&](size_t index) {
    const auto [known, is_new] = numbers.emplace(images[index], std::ssize(list.images));
    if (is_new) {
      std::optional<std::string> bytes = pickled_bytes(*images[index]);
      if (!bytes) {
        throw InputError("{}: image {} is neither bytes nor a uint8 array. Write the set again.", what, index);
      }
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

}  // namespace

PairList read_pair_list(const Path& path, const std::string& columns) {
  PairList list;
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    list = read_cfp_pairs(path);
  } else {
    const MappedFile file(path, "the pair list");
    list = is_pickle(file.bytes()) ? read_pickled_pairs(file) : read_text_pairs(path, columns);
  }
  if (list.pairs.empty()) {
    throw InputError("the pair list {} holds no pairs. Give a pairs.txt or an insightface .bin.", path.string());
  }
  return list;
}

}  // namespace throng
