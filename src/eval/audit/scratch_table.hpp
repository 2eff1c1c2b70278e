// The audit's tables, which lie on the disk so that no rank holds a row for every image or class.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "core/partition.hpp"
#include "data/sorting/record_sorter.hpp"
#include "search/embeddings.hpp"

namespace throng::audit {

/// Rows of one size. Each rank appends a part, in a file of its own. After seal(), every rank can read any row of the
/// parts end to end. No other call communicates.
class ScratchRows {
 public:
  /// The files are `path` with a rank's number after it. They stay until their folder is removed.
  ScratchRows(Path path, int64_t row_bytes, const Communicator& ranks);

  void append(Bytes rows);
  /// Collective.
  void seal();

  int64_t size() const { return first_rows_.back(); }
  Range part(int64_t rank) const { return {first_rows_[rank], first_rows_[rank + 1]}; }
  Range mine() const { return part(rank_); }
  int64_t writer_of(int64_t row) const;
  void read(Range rows, std::span<std::byte> to) const;

 private:
  Path part_path(int64_t rank) const;

  Path path_;
  int64_t row_bytes_;
  const Communicator* ranks_;
  int rank_;
  std::unique_ptr<PlainFile> own_part_;  ///< until it is sealed
  std::string unwritten_;
  std::vector<int64_t> first_rows_;  ///< [ranks + 1]
  mutable std::map<int64_t, std::unique_ptr<PlainFile>> open_parts_;
};

/// How many rows a pass over a table holds at once.
constexpr int64_t kSlabRows = 1024;

template <class Row>
class Table : public ScratchRows {
 public:
  Table(const Path& path, const Communicator& ranks) : ScratchRows(path, sizeof(Row), ranks) {}

  void push_back(const Row& row) { append(bytes_of(row)); }
  Row operator[](int64_t row) const { return (*this)[Range{row, row + 1}].front(); }
  std::vector<Row> operator[](Range rows) const {
    std::vector<Row> values(rows.size());
    read(rows, std::as_writable_bytes(std::span(values)));
    return values;
  }
  /// Calls visit(number, row).
  void for_each(Range rows, const auto& visit) const {
    for (const Range slab : chunks(rows, kSlabRows)) {
      int64_t number = slab.begin;
      for (const Row& row : (*this)[slab]) visit(number++, row);
    }
  }
};

class NameTable {
 public:
  NameTable(const Path& path, const Communicator& ranks);

  void push_back(std::string_view name);
  /// Collective.
  void seal();
  std::string operator[](int64_t row) const;

 private:
  Table<char> letters_;
  Table<Range> places_;  ///< in the part of letters_ that the same rank wrote
  int64_t written_ = 0;
};

/// Vectors of unit length, or zeros, as a side of a search.
class VectorTable final : public Embeddings {
 public:
  VectorTable(const Path& path, int64_t dimensions, const Communicator& ranks);

  void push_back(std::span<const float> vector) { rows_.append(std::as_bytes(vector)); }
  /// Collective.
  void seal();
  const ScratchRows& stored() const { return rows_; }
  void for_each(Range rows, const std::function<void(int64_t row, std::span<const float>)>& visit) const;

  void read(Range rows, Buffer to) const override;
  void read_labels(Range /*rows*/, std::span<int64_t> to) const override { std::ranges::fill(to, -1); }

 private:
  ScratchRows rows_;
};

}  // namespace throng::audit
