#include "data/census/census.hpp"

#include <cerrno>

#include "core/error.hpp"
#include "core/log.hpp"

namespace throng::census {
namespace {

/// A sample is this many blocks, evenly spaced. `pack` has shuffled the images, so any blocks are a fair one.
constexpr int64_t kSampledBlocks = 16;

/// Each rank's sentences, in rank order.
std::vector<std::string> gather_sentences(const std::vector<std::string>& mine, const Communicator& ranks) {
  std::string joined;
  for (const std::string& sentence : mine) joined.append(sentence).push_back('\0');
  std::vector<std::string> all;
  for (const std::string& of_rank : ranks.all_gather(joined)) {
    for (size_t at = 0; at < of_rank.size(); at += all.back().size() + 1) all.emplace_back(&of_rank[at]);
  }
  return all;
}

/// Finds out before the long work whether the scratch folder will do, unless all fits in memory.
void check_scratch(const DatasetInfo& dataset, const Request& request, const Communicator& ranks) {
  const int64_t image_bytes = CopyFinder::kBytesPerImage + (dataset.has_captions ? CaptionCounter::kBytesPerImage : 0);
  const int64_t rank_bytes = ceil_div(dataset.images, ranks.size()) * image_bytes;
  if (2 * rank_bytes < request.memory_bytes) return;
  const int64_t node_bytes = rank_bytes * ranks.node().size();
  log_info("Finding copies takes about {} of scratch files in {}. --scratch names another folder.",
           format_bytes(node_bytes), request.scratch.string());
  ranks.agree([&] {
    if (real_path(request.scratch).starts_with(real_path(dataset.folder))) {
      throw InputError("--scratch {} is in the data set. Name a folder outside it.", request.scratch.string());
    }
    require_writable_folder(request.scratch, "--scratch");
    require_space(request.scratch / "scratch files", node_bytes);
  });
}

/// What one rank counts.
class Counters {
 public:
  Counters(const DatasetInfo& dataset, const Request& request, const Communicator& ranks)
      : dataset_(dataset), ranks_(ranks), classes_(dataset.classes, ranks) {
    const int64_t bytes_a_sort = request.memory_bytes / (dataset.has_captions ? 2 : 1);
    if (request.read_all) copies_.emplace(ranks, bytes_a_sort, request.scratch);
    if (dataset.has_captions) captions_.emplace(ranks);
    if (captions_ && request.read_all) captions_->find_repeats(bytes_a_sort, request.scratch);
  }

  void count_shard(int64_t shard) {
    note_error(shard, census_.lost_shards, [&] {
      const ShardReader reader(dataset_, shard);
      note_error(shard, census_.damage, [&] { copies_ ? read_all(reader) : read_tables_and_sample(reader); });
    });
  }

  void exchange() {
    classes_.exchange();
    if (copies_) copies_->exchange();
    if (captions_) captions_->exchange();
  }

  Census finish() {
    census_.lost_shards = gather_sentences(census_.lost_shards, ranks_);
    census_.damage = gather_sentences(census_.damage, ranks_);
    census_.classes = classes_.finish();
    census_.files = files_.finish(ranks_);
    census_.images_read = ranks_.all_reduce(census_.images_read, Reduction::kSum);
    census_.pictures = pictures_.finish(ranks_);
    if (copies_) census_.copies = copies_->finish();
    if (captions_) census_.captions = captions_->finish();
    return std::move(census_);
  }

 private:
  /// Throws if the system does not deliver the shard's bytes, since then nothing is known of them.
  void note_error(int64_t shard, std::vector<std::string>& sentences, const std::function<void()>& read) const {
    try {
      read();
    } catch (const Error& error) {
      const auto* failure = dynamic_cast<const FileError*>(&error);
      if (failure != nullptr && failure->cause() != ENOENT) throw;
      sentences.push_back(describe_shard_fault(dataset_, shard, error));
    }
  }

  void read_all(const ShardReader& reader) {
    StringTable names;
    note_error(reader.shard(), census_.damage, [&] { names = reader.names(); });
    const Range blocks = dataset_.blocks.blocks_of(reader.shard());
    const int64_t first_image = dataset_.blocks.images_of(blocks).begin;
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      read_block(reader, block);
      for (const StoredSample& sample : contents_.samples) {
        if (!sample.intact) continue;
        classes_.add(sample.label);
        files_.add(std::ssize(sample.bytes));
        copies_->add(sample, names.size() > 0 ? names[sample.image - first_image] : "(its name is lost)");
      }
    }
  }

  void read_tables_and_sample(const ShardReader& reader) {
    const std::vector<int64_t> labels = reader.labels();
    const std::vector<int64_t> sizes = reader.image_bytes();
    bool all_possible = true;
    for (size_t i = 0; i < labels.size(); ++i) {
      if (Range{0, dataset_.classes}.contains(labels[i]) && Range{1, kMaxImageBytes + 1}.contains(sizes[i])) {
        classes_.add(labels[i]);
        files_.add(sizes[i]);
      } else {
        all_possible = false;
      }
    }
    if (!all_possible) throw Error("some of its labels or offsets are impossible");

    const Partition spaces(dataset_.blocks.blocks(), std::min(kSampledBlocks, dataset_.blocks.blocks()));
    for (int64_t index = 0; index < spaces.parts(); ++index) {
      const int64_t block = spaces[index].begin;
      if (dataset_.blocks.blocks_of(reader.shard()).contains(block)) read_block(reader, block);
    }
  }

  void read_block(const ShardReader& reader, int64_t block) {
    reader.read({&block, 1}, contents_);
    census_.images_read += std::ssize(contents_.samples);
    for (const StoredSample& sample : contents_.samples) {
      if (sample.intact) {
        pictures_.add(sample.bytes);
        if (captions_) captions_->add(sample.caption);
      } else {
        census_.damage.push_back(name_(sample.image) + " fails its checksum");
      }
    }
  }

  const DatasetInfo& dataset_;
  const Communicator& ranks_;
  ImageNamer name_{dataset_};
  BlockContents contents_;
  Census census_;
  ClassCounter classes_;
  FileSizeCounter files_;
  PictureCounter pictures_;
  std::optional<CopyFinder> copies_;  ///< if all images are read
  std::optional<CaptionCounter> captions_;
};

}  // namespace

Census take_census(const DatasetInfo& dataset, const Request& request, const Communicator& ranks) {
  if (request.read_all) check_scratch(dataset, request, ranks);
  Counters counters(dataset, request, ranks);
  const Partition shares(dataset.blocks.shards(), ranks.size());
  const Range mine = shares[ranks.rank()];
  Progress progress("Checking shards", shares.largest());
  // In a round each rank reads one shard, so that none holds more than one shard's rows.
  for (int64_t round = 0; round < shares.largest(); ++round) {
    ranks.agree([&] {
      try {
        if (round < mine.size()) counters.count_shard(mine.begin + round);
      } catch (const FileError& error) {
        if (error.cause() != EACCES) throw;
        throw InputError("{}", message_of(error));
      }
    });
    counters.exchange();
    progress.update(round + 1);
  }
  return counters.finish();
}

}  // namespace throng::census
