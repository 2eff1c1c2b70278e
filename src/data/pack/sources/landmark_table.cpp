#include "data/pack/sources/landmark_table.hpp"

#include <xxhash.h>

#include <algorithm>
#include <atomic>

#include "core/log.hpp"

namespace throng::pack {
namespace {

constexpr uint8_t kShared = 255;

uint64_t hash_of(std::string_view name) { return XXH3_64bits(name.data(), name.size()); }

}  // namespace

LandmarkTable::LandmarkTable(const Path& path, const std::string& columns, const Path& scratch,
                             const Communicator& ranks) {
  const Path copy_path = scratch / "landmarks";
  std::optional<LandmarkRows> rows;
  ranks.agree([&] {
    std::optional<PlainFile> copy;
    if (ranks.is_root()) copy.emplace(copy_path, PlainFile::Mode::kCreate);
    read(rows.emplace(path, columns), copy ? &*copy : nullptr);
    if (copy) copy->close();
  });
  coordinates_.emplace(copy_path);
  users_.resize(entries_.size());
  ranks.agree_on_root([&] { refuse_conflicts(*rows); });
}

void LandmarkTable::read(const LandmarkRows& rows, PlainFile* copy) {
  std::vector<float> pending;
  const auto flush = [&] {
    if (copy != nullptr) copy->append(std::as_bytes(std::span(pending)));
    pending.clear();
  };
  int64_t misfits = 0;
  rows.for_each([&](const TableReader& /*table*/, const std::string& name, const Landmarks& landmarks) {
    misfits += fit_to_template(landmarks).misfit > kMostMisfit ? 1 : 0;
    entries_.push_back({hash_of(name), std::ssize(entries_)});
    pending.insert(pending.end(), landmarks.begin(), landmarks.end());
    if (std::ssize(pending) > kMiB) flush();
  });
  flush();
  if (misfits > 0) {
    log_warning("in {} of {} rows the landmarks do not make a face, so those pictures will be badly aligned.", misfits,
                entries_.size());
  }
  std::ranges::sort(entries_, {}, &Entry::name_hash);
}

void LandmarkTable::refuse_conflicts(const LandmarkRows& rows) const {
  const auto conflict = std::ranges::adjacent_find(
      entries_, [this](Entry a, Entry b) { return a.name_hash == b.name_hash && at(a.row) != at(b.row); });
  if (conflict == entries_.end()) return;
  rows.for_each([&](const TableReader& table, const std::string& name, const Landmarks& /*landmarks*/) {
    if (hash_of(name) != conflict->name_hash) return;
    table.refuse(fmt::format("{} has other landmarks in a later row. Keep one face a picture.", name));
  });
}

void LandmarkTable::note_user(int64_t row, std::string_view name) const {
  const std::atomic_ref user(users_[row]);
  const auto mine = static_cast<uint8_t>(1 + hash_of(name) % (kShared - 1));
  if (uint8_t earlier = 0; !user.compare_exchange_strong(earlier, mine) && earlier != mine) user = kShared;
}

void LandmarkTable::warn_of_shared_rows(const Communicator& ranks) const {
  std::vector<uint8_t> highest = users_;
  ranks.all_reduce(host_buffer(highest), Reduction::kMax);
  const auto is_own = [](uint8_t mine, uint8_t any) { return mine == 0 || (mine == any && mine != kShared); };
  if (ranks.all_reduce(std::ranges::equal(users_, highest, is_own) ? 0 : 1, Reduction::kMax) == 0) return;
  log_warning(
      "some rows of the landmarks file fit the names of several images, which were all aligned by them. If those are "
      "different pictures, start each row's name with its folders, and with its source's name if there are several.");
}

Landmarks LandmarkTable::at(int64_t row) const {
  Landmarks landmarks{};
  coordinates_->read(row * int64_t{sizeof landmarks}, std::as_writable_bytes(std::span(landmarks)));
  return landmarks;
}

std::optional<Landmarks> LandmarkTable::find(std::string_view name) const {
  for (size_t start = 0;;) {
    const std::string_view tail = name.substr(start);
    for (const std::string_view spelling : {tail, tail.substr(0, tail.rfind('.'))}) {
      const auto entry = std::ranges::lower_bound(entries_, hash_of(spelling), {}, &Entry::name_hash);
      if (entry == entries_.end() || entry->name_hash != hash_of(spelling)) continue;
      note_user(entry->row, name);
      return at(entry->row);
    }
    start = name.find('/', start) + 1;
    if (start == 0) return std::nullopt;
  }
}

}  // namespace throng::pack
