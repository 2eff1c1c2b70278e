#include "data/dataset_check.hpp"

#include <cerrno>

#include "core/error.hpp"
#include "core/log.hpp"
#include "io/shard_file.hpp"

namespace throng {
namespace {

void check_contents(const DatasetInfo& dataset, const ShardReader& reader, std::vector<std::string>& faults) {
  ImageNamer name(dataset);
  BlockContents contents;
  const Range blocks = dataset.blocks.blocks_of(reader.shard());
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    reader.read({&block, 1}, contents);
    for (const StoredSample& sample : contents.samples) {
      if (!sample.intact) faults.push_back(name(sample.image) + " fails its checksum");
    }
  }
  reader.names();  // throws if the table of names is damaged
}

/// Throws if the system does not deliver the shard's bytes, since then nothing is known of them.
void check_shard(const DatasetInfo& dataset, int64_t shard, bool read_contents, std::vector<std::string>& faults) {
  try {
    const ShardReader reader(dataset, shard);
    if (read_contents) check_contents(dataset, reader, faults);
  } catch (const Error& error) {
    const auto* failure = dynamic_cast<const FileError*>(&error);
    if (failure != nullptr && failure->cause() == EACCES) throw InputError("{}", message_of(error));
    if (failure != nullptr && failure->cause() != ENOENT) throw;
    faults.push_back(describe_shard_fault(dataset, shard, error));
  }
}

}  // namespace

std::vector<std::string> find_faults(const DatasetInfo& dataset, bool read_contents, const Communicator& ranks) {
  std::vector<std::string> faults;
  const Range mine = Partition(dataset.blocks.shards(), ranks.size())[ranks.rank()];
  ranks.agree([&] {
    Progress progress("Checking shards", mine.size());
    for (int64_t shard = mine.begin; shard < mine.end; ++shard) {
      check_shard(dataset, shard, read_contents, faults);
      progress.update(shard + 1 - mine.begin);
    }
  });
  std::string joined;
  for (const std::string& fault : faults) joined.append(fault).push_back('\0');
  faults.clear();
  for (const std::string& of_rank : ranks.all_gather(joined)) {
    for (size_t at = 0; at < of_rank.size(); at += faults.back().size() + 1) faults.emplace_back(&of_rank[at]);
  }
  return faults;
}

}  // namespace throng
