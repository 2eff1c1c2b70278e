#include "eval/embed/record_spool.hpp"

#include <unistd.h>

#include <cstdlib>
#include <random>

#include "comm/gather.hpp"
#include "core/activity.hpp"
#include "data/sorting/record_sorter.hpp"

namespace throng {
namespace {

constexpr int64_t kSlabBytes = 4 * kMiB;

std::vector<Bytes> records_in(Bytes slab) {
  std::vector<Bytes> records;
  while (!slab.empty()) {
    const auto size = take_front<size_t>(slab);
    records.push_back(slab.first(size));
    slab = slab.subspan(size);
  }
  return records;
}

}  // namespace

Path temporary_scratch() {
  const char* folder = std::getenv("TMPDIR");
  // Other users write there too, so the name is not one that they could know.
  const std::string name = fmt::format("throng-scratch-{:08x}", std::random_device()());
  return Path(folder != nullptr && *folder != '\0' ? folder : "/tmp") / name;
}

RecordSpool::RecordSpool(const Communicator& ranks, const Path& scratch)
    : ranks_(ranks), scratch_(fmt::format("{}.{}.{}", scratch.string(), ranks.rank(), getpid())) {}

void RecordSpool::add(std::initializer_list<Bytes> parts) {
  size_t size = 0;
  for (const Bytes part : parts) size += part.size();
  last_ += as_text(bytes_of(size));
  for (const Bytes part : parts) last_ += as_text(part);
  ++size_;
  if (std::ssize(last_) < kSlabBytes) return;
  if (!file_) {
    file_ = std::make_unique<PlainFile>(scratch_, PlainFile::Mode::kCreate);
    std::filesystem::remove(scratch_);
  }
  written_.push_back({file_->size(), file_->size() + std::ssize(last_)});
  file_->append(as_bytes(last_));
  last_.clear();
}

std::string RecordSpool::slab(int64_t index) const {
  beat();
  if (index < std::ssize(written_)) return file_->read(written_[index].begin, written_[index].size());
  return index == std::ssize(written_) ? last_ : std::string();
}

void RecordSpool::visit_slabs(const std::function<void(int64_t, const std::vector<Bytes>&)>& visit) const {
  const int64_t turns = ranks_.all_reduce(slabs(), Reduction::kMax);
  for (int64_t turn = 0; turn < turns; ++turn) visit(turn, records_in(as_bytes(slab(turn))));
}

void RecordSpool::visit_on_root(const std::function<void(Bytes)>& visit) const {
  const std::vector<int64_t> slabs_of = ranks_.all_gather(slabs());
  for (int rank = 0; rank < ranks_.size(); ++rank) {
    for (int64_t index = 0; index < slabs_of[rank]; ++index) {
      const std::string mine = rank == ranks_.rank() ? slab(index) : "";
      const std::vector<char> arrived = gather_on_root(ranks_, std::vector<char>(mine.begin(), mine.end()));
      for (const Bytes record : records_in(std::as_bytes(std::span(arrived)))) visit(record);
    }
  }
}

}  // namespace throng
