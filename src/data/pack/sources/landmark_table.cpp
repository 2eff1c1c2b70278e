#include "data/pack/sources/landmark_table.hpp"

#include <xxhash.h>

#include <algorithm>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "formats/archives/names.hpp"
#include "formats/tables/table.hpp"

namespace throng::pack {
namespace {

constexpr const char* kWhat = "the landmarks file";

uint64_t hash_of(std::string_view name) { return XXH3_64bits(name.data(), name.size()); }

struct Row {
  std::string name;
  std::vector<float> numbers;  ///< all that follow the name
};

Row parse_row(const TableReader& table) {
  const std::vector<std::string>& fields = table.fields();
  size_t name_end = fields.size();
  while (name_end > 1 && parse_number(fields[name_end - 1])) --name_end;
  Row row{normal_name(table.joined(0, name_end))};
  for (size_t i = name_end; i < fields.size(); ++i) row.numbers.push_back(static_cast<float>(*parse_number(fields[i])));
  return row;
}

/// Calls visit(table, row) for the rows after any title and header.
template <class Visit>
void for_each_row(const Path& path, Visit visit) {
  bool begun = false;
  for (TableReader table(path, kWhat); table.next(); beat()) {
    const Row row = parse_row(table);
    begun = begun || row.numbers.size() >= 4 || (named_like_image(table.fields()[0]) && !row.numbers.empty());
    if (!begun) continue;
    if (row.numbers.size() != 10 && row.numbers.size() != 11) {
      table.refuse(fmt::format("the row ends with {} numbers. Give a name, then x and y of five landmarks.",
                               row.numbers.size()));
    }
    visit(table, row);
  }
  if (!begun) throw InputError("{} {} has no row of a name and ten numbers. Check the path.", kWhat, path.string());
}

}  // namespace

LandmarkTable::LandmarkTable(const Path& path, const Path& scratch, const Communicator& ranks) {
  const Path copy_path = scratch / "landmarks";
  ranks.agree([&] {
    std::optional<PlainFile> copy;
    if (ranks.is_root()) copy.emplace(copy_path, PlainFile::Mode::kCreate);
    read(path, copy ? &*copy : nullptr);
    if (copy) copy->close();
  });
  coordinates_.emplace(copy_path);
  ranks.agree_on_root([&] { refuse_conflicts(path); });
}

void LandmarkTable::read(const Path& path, PlainFile* copy) {
  std::vector<float> pending;
  const auto flush = [&] {
    if (copy != nullptr) copy->append(std::as_bytes(std::span(pending)));
    pending.clear();
  };
  for_each_row(path, [&](const TableReader& /*table*/, const Row& row) {
    entries_.push_back({hash_of(row.name), std::ssize(entries_)});
    pending.insert(pending.end(), row.numbers.begin(), row.numbers.begin() + 10);
    if (std::ssize(pending) > kMiB) flush();
  });
  flush();
  std::ranges::sort(entries_, {}, &Entry::name_hash);
}

void LandmarkTable::refuse_conflicts(const Path& path) const {
  const auto conflict = std::ranges::adjacent_find(
      entries_, [this](Entry a, Entry b) { return a.name_hash == b.name_hash && at(a.row) != at(b.row); });
  if (conflict == entries_.end()) return;
  for_each_row(path, [&](const TableReader& table, const Row& row) {
    if (hash_of(row.name) != conflict->name_hash) return;
    table.refuse(fmt::format("{} has other landmarks in a later row. Keep one face a picture.", row.name));
  });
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
      if (entry != entries_.end() && entry->name_hash == hash_of(spelling)) return at(entry->row);
    }
    start = name.find('/', start) + 1;
    if (start == 0) return std::nullopt;
  }
}

}  // namespace throng::pack
