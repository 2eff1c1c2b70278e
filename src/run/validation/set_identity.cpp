#include "run/validation/set_identity.hpp"

#include <xxhash.h>

#include "core/units.hpp"
#include "data/dataset.hpp"
#include "eval/pairs/pair_set.hpp"
#include "formats/bytes/mapped_file.hpp"
#include "run/validation/search_set.hpp"

namespace throng {
namespace {

/// One spelling for "a", "./a/" and a link to it.
std::string identify_pair_set(const Path& pairs, const Path& images) {
  if (!std::filesystem::is_regular_file(pairs)) return real_path(pairs);
  const MappedFile file(pairs, "the pair set");
  XXH64_hash_t hash = 0;
  for (size_t at = 0; at < file.bytes().size(); at += kMiB) {
    const std::string_view piece = file.bytes().substr(at, kMiB);
    hash = XXH3_64bits_withSeed(piece.data(), piece.size(), hash);
    file.release_pages();
  }
  const bool holds_its_images = pairs.extension() == ".bin";
  return fmt::format("{:016x}{}", hash, images.empty() || holds_its_images ? "" : " in " + real_path(images));
}

std::string identify_dataset(const Path& folder) {
  return is_dataset(folder) ? open_dataset(folder).fingerprint : real_path(folder);
}

}  // namespace

std::vector<std::string> identify_sets(const ValidationSettings& validation) {
  std::vector<std::string> sets;
  sets.reserve(validation.pairs.size() + validation.retrieval.size() + validation.classification.size());
  for (size_t i = 0; i < validation.pairs.size(); ++i) {
    sets.push_back("pairs " + identify_pair_set(validation.pairs[i], images_of_list(validation.images, i)));
  }
  for (const SearchSpec& spec : search_specs(validation)) {
    sets.push_back((validation.flip_retrieval ? "flipped retrieval " : "retrieval ") + identify_dataset(spec.queries) +
                   (spec.gallery ? " in " + identify_dataset(*spec.gallery) : "") + spec.rules.identity());
  }
  for (const std::string& folder : validation.captions) sets.push_back("captions " + identify_dataset(folder));
  for (const std::string& folder : validation.classification) {
    sets.push_back("classification " + identify_dataset(folder));
  }
  return sets;
}

}  // namespace throng
