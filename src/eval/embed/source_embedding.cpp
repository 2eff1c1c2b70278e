#include "eval/embed/source_embedding.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "core/log.hpp"
#include "data/pack/messages.hpp"
#include "eval/embed/source_decoding.hpp"

namespace throng {
namespace {

constexpr int64_t kSortingBytes = 32 * kMiB;

/// In the spool, this is followed by the image's class key, its embedding and its name.
struct SpoolHeader {
  pack::Position position;
  size_t class_key_bytes;
};

/// Thrown through a source's reader, to leave it early.
struct Enough {};

bool is_checked_first(const ImageSources& sources) { return !sources.options().skip_bad && !sources.has_command(); }

DecodingOptions decoding_for(const ImageEmbedder& embedder) {
  return {embedder.framing(), embedder.batch(), embedder.device().threads};
}

/// The classes in a slab of the spool.
struct SlabClasses {
  pack::Manifest manifest;         ///< with one image for each class key, which is enough to number the classes
  std::vector<int32_t> of_record;  ///< [records] indices into its class keys, or -1 for an image without a class

  SlabClasses(const std::vector<Bytes>& records, const SourceClasses& sources) {
    std::unordered_map<std::string_view, int32_t> numbers{{"", -1}};
    for (Bytes record : records) {
      const auto header = take_front<SpoolHeader>(record);
      const std::string_view key =
          as_text(record.first(sources.has_classes(header.position.source) ? header.class_key_bytes : 0));
      const auto [entry, is_new] = numbers.try_emplace(key, static_cast<int32_t>(manifest.classes.size()));
      of_record.push_back(entry->second);
      if (!is_new) continue;
      manifest.class_keys.push_back(key);
      manifest.classes.push_back(entry->second);
    }
  }
};

/// Collective. Rank 0 gets the names of all ranks.
StringTable gather_names(const StringTable& mine, const Communicator& ranks) {
  pack::MessageExchange exchange(ranks);
  for (int64_t index = 0; index < mine.size(); ++index) exchange.add(0, mine[index]);
  return exchange.deliver();
}

}  // namespace

int64_t check_images(const ImageSources& sources, const ImageEmbedder& embedder, const Communicator& ranks,
                     const Path& scratch) {
  if (!is_checked_first(sources)) return 0;
  BadImages bad(sources, ranks, scratch);
  int64_t good = 0;
  ranks.agree([&] {
    Progress progress(ranks.size() > 1 ? "Checking images, on rank 0" : "Checking images", 0);
    decode_share(sources, decoding_for(embedder), bad, [&](const std::vector<SourceImage>& images, Buffer /*pixels*/) {
      progress.update(good += std::ssize(images));
    });
  });
  bad.report(good);
  return ranks.all_reduce(good, Reduction::kSum);
}

std::vector<uint8_t> sample_sources(const ImageSources& sources, int64_t count, Framing framing) {
  std::vector<uint8_t> pixels;
  if (sources.has_command()) return pixels;
  try {
    sources.read_share([&](SourceImage&& image) {
      if (std::ssize(pixels) >= count * framing.size.bytes()) throw Enough();
      try {
        if (image.sample.problem.empty()) append_framed(decode_image(as_bytes(image.sample.bytes)), framing, pixels);
      } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the pass over all images reports it
      }
    });
  } catch (const Enough&) {  // NOLINT(bugprone-empty-catch)
  }
  return pixels;
}

SourceEmbeddings::SourceEmbeddings(const ImageSources& sources, ImageEmbedder& embedder, int64_t expected,
                                   const Communicator& ranks, const Path& scratch)
    : SourceEmbeddings(sources, embedder, expected, ranks, scratch, /*is_rehearsal=*/false) {}

std::unique_ptr<SourceEmbeddings> SourceEmbeddings::rehearse(const ImageSources& sources, ImageEmbedder& embedder,
                                                             const Communicator& ranks, const Path& scratch) {
  if (sources.has_command()) return nullptr;
  return std::unique_ptr<SourceEmbeddings>(
      new SourceEmbeddings(sources, embedder, 0, ranks, scratch, /*is_rehearsal=*/true));
}

SourceEmbeddings::SourceEmbeddings(const ImageSources& sources, ImageEmbedder& embedder, int64_t expected,
                                   const Communicator& ranks, const Path& scratch, bool is_rehearsal)
    : sources_(sources),
      ranks_(ranks),
      naming_(sources.options(), sources.all()),
      is_rehearsal_(is_rehearsal),
      dimensions_(is_rehearsal ? 0 : embedder.dimensions()),
      pieces_(sources.all().size()),
      classes_(sources),
      sorter_(ranks, kSortingBytes, scratch.string() + ".sorted") {
  RecordSpool spool(ranks, scratch.string() + ".spool");
  embed(embedder, expected, spool, scratch);
  classes_.settle(ranks, /*explains=*/!is_rehearsal);
  label_and_sort(spool);
  const int64_t mine = sorter_.arrived().size();
  rows_ = Range{0, mine}.shifted(pack::sum_before(ranks, mine));
  images_ = ranks.all_reduce(mine, Reduction::kSum);
}

void SourceEmbeddings::embed(ImageEmbedder& embedder, int64_t expected, RecordSpool& spool, const Path& scratch) {
  BadImages bad(sources_, ranks_, scratch);
  const std::string task = is_rehearsal_ ? "Checking images" : "Embedding";
  Progress progress(task + (ranks_.size() > 1 ? ", on rank 0" : ""), ceil_div(expected, ranks_.size()));
  const auto keep = [&](const std::vector<SourceImage>& images, std::span<float> embeddings) {
    for (size_t index = 0; index < images.size(); ++index) {
      const auto& [position, sample] = images[index];
      const std::span<float> embedding = embeddings.subspan(index * dimensions_, dimensions_);
      if (!std::isfinite(normalise(embedding))) {
        throw Error(
            "the embedding of {} is not finite. Try --precision fp32; if that fails too, the model has diverged.",
            sources_.shown_name(position.source, sample.name));
      }
      const std::string key = classes_.see(position.source, sample) ? naming_.key_of(position.source, sample) : "";
      spool.add({bytes_of(SpoolHeader{position, key.size()}), as_bytes(key), std::as_bytes(embedding),
                 as_bytes(sample.name)});
      pieces_[position.source] = std::max(pieces_[position.source], position.piece + 1);
    }
    progress.update(spool.size());
  };
  ranks_.agree([&] {
    decode_share(sources_, decoding_for(embedder), bad, [&](std::vector<SourceImage> images, Buffer pixels) {
      if (is_rehearsal_) return keep(images, {});
      embedder.submit(pixels, std::bind_front(keep, std::move(images)));
    });
    embedder.finish();
  });
  // Skipped images are named once, by the pass that embeds, unless there is nothing to embed.
  if (is_rehearsal_ && sources_.options().skip_bad && ranks_.all_reduce(spool.size(), Reduction::kSum) > 0) return;
  skipped_ = bad.report(spool.size());
}

pack::Assignments SourceEmbeddings::number_classes(const RecordSpool& spool) {
  pack::Assignments labels;
  const std::vector<pack::Source> labelled = classes_.with_classes();
  if (labelled.empty()) return labels;
  const auto manifests = [&](const std::function<void(int64_t, const pack::Manifest&)>& visit) {
    spool.visit_slabs([&](int64_t slab, const std::vector<Bytes>& records) {
      const SlabClasses classes(records, classes_);
      if (slab == std::ssize(labels)) labels.emplace_back(classes.manifest.classes.size());
      visit(slab, classes.manifest);
    });
  };
  // A packed set without classes must have no say in how the others' are named.
  const bool has_packed = std::ranges::count(labelled, pack::SourceKind::kPacked, &pack::Source::kind) > 0;
  const pack::ClassNaming naming(sources_.options(), has_packed ? sources_.all() : labelled);
  const pack::FoundClasses found = pack::number_classes(manifests, naming, labels, ranks_);
  if (found.shared > 0 && !is_rehearsal_ && sources_.options().label_rule().kind() != pack::LabelRule::Kind::kNone) {
    log_info("{} classes have one name in several sources, and are merged.", found.shared);
  }
  class_names_ = gather_names(found.names.own(), ranks_);
  return labels;
}

void SourceEmbeddings::label_and_sort(const RecordSpool& spool) {
  const pack::Assignments labels = number_classes(spool);

  // Each rank sorts a consecutive range of all the sources' pieces.
  ranks_.all_reduce(host_buffer(pieces_), Reduction::kMax);
  std::vector<int64_t> first_piece(pieces_.size() + 1);
  std::partial_sum(pieces_.begin(), pieces_.end(), first_piece.begin() + 1);
  const Partition owners(first_piece.back(), ranks_.size());
  spool.visit_slabs([&](int64_t slab, const std::vector<Bytes>& records) {
    const SlabClasses classes(records, classes_);
    for (size_t index = 0; index < records.size(); ++index) {
      Bytes record = records[index];
      const auto [position, class_key_bytes] = take_front<SpoolHeader>(record);
      const int64_t label = classes.of_record[index] >= 0 ? labels[slab][classes.of_record[index]].label : -1;
      sorter_.send(owners.owner(first_piece[position.source] + position.piece), sort_key(position),
                   {bytes_of(label), record.subspan(class_key_bytes)});
    }
    sorter_.exchange();
  });
}

void SourceEmbeddings::drain(const std::function<void(const SourceEmbedding&)>& visit) {
  std::vector<float> embedding(dimensions_);
  const size_t embedding_bytes = embedding.size() * sizeof(float);
  sorter_.arrived().drain([&](const SortKey& key, Bytes record) {
    const auto label = take_front<int64_t>(record);
    std::memcpy(embedding.data(), record.data(), embedding_bytes);
    visit({static_cast<int64_t>(key[0]), std::string(as_text(record.subspan(embedding_bytes))), label, embedding});
  });
}

}  // namespace throng
