#include "eval/embed/row_sorter.hpp"

#include <algorithm>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "formats/bytes/byte_reader.hpp"

namespace throng {

EmbeddedImage EmbeddedImage::from_record(Bytes record) {
  ByteReader in(as_text(record), "an embedding");
  return {in.read<int64_t>(),
          in.read<int64_t>(),
          {reinterpret_cast<const float*>(in.rest().data()), in.rest().size() / sizeof(float)}};
}

void EmbeddedImage::append_record(std::vector<std::byte>& records) const {
  const int64_t numbers[] = {row, label};
  for (const Bytes part : {Bytes(std::as_bytes(std::span(numbers))), std::as_bytes(embedding)}) {
    records.insert(records.end(), part.begin(), part.end());
  }
}

RowSorter::RowSorter(Range rows, int64_t dimensions, int64_t memory_bytes, Path scratch)
    : rows_(rows),
      dimensions_(dimensions),
      memory_bytes_(memory_bytes),
      scratch_(std::move(scratch)),
      record_bytes_(EmbeddedImage::record_bytes(dimensions)) {
  const int64_t rows_in_memory = std::max<int64_t>(memory_bytes / record_bytes_, 1);
  if (rows.size() <= rows_in_memory) {
    embeddings_.resize(rows.size() * dimensions);
    labels_.resize(rows.size());
    return;
  }
  transfer_bytes_ = std::max<int64_t>(rows_in_memory / kMostParts, 1) * record_bytes_;
  parts_.resize(std::min(kMostParts, ceil_div(rows.size(), rows_in_memory)));
  for (Part& part : parts_) {
    part.file = std::make_unique<PlainFile>(scratch_, PlainFile::Mode::kCreate);
    std::filesystem::remove(scratch_);  // so that a job that is killed leaves nothing behind
    part.unwritten.reserve(transfer_bytes_);
  }
}

void RowSorter::add(const EmbeddedImage& image) {
  require(rows_.contains(image.row) && std::ssize(image.embedding) == dimensions_,
          "an embedding must fit the sorter's rows and dimensions");
  ++added_;
  const int64_t place = image.row - rows_.begin;
  if (parts_.empty()) {
    std::ranges::copy(image.embedding, embeddings_.begin() + place * dimensions_);
    labels_[place] = image.label;
    return;
  }
  Part& part = parts_[Partition(rows_.size(), std::ssize(parts_)).owner(place)];
  image.append_record(part.unwritten);
  if (std::ssize(part.unwritten) < transfer_bytes_) return;
  part.file->append(part.unwritten);
  part.unwritten.clear();
}

// NOLINTNEXTLINE(misc-no-recursion): each level divides the rows by kMostParts
void RowSorter::drain(const std::function<void(const EmbeddedBlock&)>& take) {
  require(added_ == rows_.size(), "a sorter must get each of its rows once");
  if (parts_.empty() && !rows_.empty()) take({rows_, host_buffer(embeddings_, dimensions_), host_buffer(labels_)});
  // Flush and free all write buffers first, since sorting a part needs their memory.
  for (Part& part : parts_) part.file->append(std::exchange(part.unwritten, {}));
  const Partition ranges(rows_.size(), std::ssize(parts_));
  for (int64_t index = 0; index < ranges.parts(); ++index) {
    RowSorter sorter(ranges[index].shifted(rows_.begin), dimensions_, memory_bytes_, scratch_);
    read_back(*parts_[index].file, sorter);
    parts_[index].file.reset();
    sorter.drain(take);
  }
}

void RowSorter::read_back(const PlainFile& file, RowSorter& into) const {
  std::vector<std::byte> records;
  for (const Range bytes : chunks({0, file.size()}, transfer_bytes_)) {
    records.resize(bytes.size());
    file.read(bytes.begin, records);
    for (int64_t at = 0; at < bytes.size(); at += record_bytes_) {
      into.add(EmbeddedImage::from_record(Bytes(records).subspan(at, record_bytes_)));
    }
    beat();
  }
}

}  // namespace throng
