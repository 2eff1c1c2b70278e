#include "eval/audit/scratch_table.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/activity.hpp"

namespace throng::audit {
namespace {

constexpr int64_t kWriteBytes = kMiB;
constexpr size_t kMostOpenParts = 32;

}  // namespace

ScratchRows::ScratchRows(Path path, int64_t row_bytes, const Communicator& ranks)
    : path_(std::move(path)),
      row_bytes_(row_bytes),
      ranks_(&ranks),
      rank_(ranks.rank()),
      own_part_(std::make_unique<PlainFile>(part_path(rank_), PlainFile::Mode::kCreate)) {}

Path ScratchRows::part_path(int64_t rank) const { return fmt::format("{}.{}", path_.string(), rank); }

void ScratchRows::append(Bytes rows) {
  unwritten_ += as_text(rows);
  if (std::ssize(unwritten_) < kWriteBytes) return;
  own_part_->append(as_bytes(unwritten_));
  unwritten_.clear();
}

void ScratchRows::seal() {
  own_part_->append(as_bytes(unwritten_));
  std::string().swap(unwritten_);
  own_part_->close();
  first_rows_ = {0};
  for (const int64_t rows : ranks_->all_gather(own_part_->size() / row_bytes_)) {
    first_rows_.push_back(first_rows_.back() + rows);
  }
  own_part_.reset();
}

int64_t ScratchRows::writer_of(int64_t row) const {
  return std::ranges::upper_bound(first_rows_, row) - first_rows_.begin() - 1;
}

void ScratchRows::read(Range rows, std::span<std::byte> to) const {
  require(rows.begin >= 0 && rows.end <= size(), "the rows that are read must be in the table");
  while (!rows.empty()) {
    const int64_t writer = writer_of(rows.begin);
    if (!open_parts_.contains(writer) && open_parts_.size() == kMostOpenParts) open_parts_.clear();
    std::unique_ptr<PlainFile>& file = open_parts_[writer];
    if (!file) file = std::make_unique<PlainFile>(part_path(writer));
    const Range here = rows.intersect(part(writer));
    file->read((here.begin - part(writer).begin) * row_bytes_, to.first(here.size() * row_bytes_));
    to = to.subspan(here.size() * row_bytes_);
    rows.begin = here.end;
  }
  beat();
}

NameTable::NameTable(const Path& path, const Communicator& ranks)
    : letters_(path.string() + "-letters", ranks), places_(path, ranks) {}

void NameTable::push_back(std::string_view name) {
  letters_.append(as_bytes(name));
  places_.push_back(Range{0, std::ssize(name)}.shifted(written_));
  written_ += std::ssize(name);
}

void NameTable::seal() {
  letters_.seal();
  places_.seal();
}

std::string NameTable::operator[](int64_t row) const {
  const std::vector<char> name = letters_[places_[row].shifted(letters_.part(places_.writer_of(row)).begin)];
  return {name.begin(), name.end()};
}

VectorTable::VectorTable(const Path& path, int64_t dimensions, const Communicator& ranks)
    : rows_(path, dimensions * size_of(DType::kFloat32), ranks) {
  describe({.name = path.string(), .dimensions = dimensions});
}

void VectorTable::seal() {
  rows_.seal();
  describe({.name = name(), .rows = rows_.size(), .dimensions = dimensions()});
}

void VectorTable::for_each(Range rows, const std::function<void(int64_t, std::span<const float>)>& visit) const {
  std::vector<float> values;
  for (const Range slab : chunks(rows, kSlabRows)) {
    values.resize(slab.size() * dimensions());
    read(slab, host_buffer(values, dimensions()));
    for (int64_t i = 0; i < slab.size(); ++i) {
      visit(slab.begin + i, std::span(values).subspan(i * dimensions(), dimensions()));
    }
  }
}

void VectorTable::read(Range rows, Buffer to) const {
  require(to.type == DType::kFloat32, "the audit's searches must be in fp32");
  rows_.read(rows, std::as_writable_bytes(std::span(to.as<float>(), to.size())));
}

}  // namespace throng::audit
