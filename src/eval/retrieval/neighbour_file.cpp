#include "eval/retrieval/neighbour_file.hpp"

#include "io/hdf5_strings.hpp"

namespace throng {

NeighbourFile::NeighbourFile(const Path& path, const Search& search, int64_t k) : ranks_(search.ranks) {
  const std::vector<int64_t> shape{search.queries.rows(), list_length(search, k)};
  const int64_t entry_bytes = size_of(DType::kInt64) + size_of(DType::kFloat64);
  ranks_.agree_on_root([&] { require_space(path, shape[0] * shape[1] * entry_bytes); });
  file_ = h5::File::create(path, ranks_);
  ids_ = file_->create_dataset("ids", DType::kInt64, shape);
  scores_ = file_->create_dataset("scores", DType::kFloat64, shape);
}

void NeighbourFile::write(const NeighbourLists& lists) {
  ids_->write(lists.queries, host_buffer(lists.ids));
  scores_->write(lists.queries, host_buffer(lists.scores));
}

void NeighbourFile::finish(const Retrieval& retrieval, const RowNames& queries, const RowNames& gallery) {
  ids_.reset();
  scores_.reset();
  const auto add = [&](const char* name, const std::vector<int64_t>& values) {
    if (values.empty()) return;
    const Range mine = Partition(std::ssize(values), ranks_.size())[ranks_.rank()];
    file_->create_dataset(name, DType::kInt64, {std::ssize(values)}).write(mine, host_buffer(values).slice(mine));
  };
  add("ranks", retrieval.ranks);
  add("gallery_ranks", retrieval.gallery_ranks);
  file_->close();
  if (!queries.has_names() && !gallery.has_names()) return;
  ranks_.barrier();
  ranks_.agree_on_root([&] {
    h5::File alone = h5::File::open_to_extend(file_->path());
    const auto add_names = [&](const char* name, const RowNames& side) {
      if (side.has_names()) h5::write_strings(alone, name, side.rows(), [&](Range rows) { return side.names(rows); });
    };
    add_names("query_names", queries);
    add_names("gallery_names", gallery);
    alone.close();
  });
}

}  // namespace throng
