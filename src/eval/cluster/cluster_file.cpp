#include "eval/cluster/cluster_file.hpp"

#include "core/activity.hpp"
#include "core/error.hpp"
#include "io/hdf5_strings.hpp"

namespace throng {
namespace {

void write_centroids(const h5::File& file, const CentroidShard& centroids, int64_t slab_rows, int ranks) {
  const h5::Dataset values =
      file.create_dataset("centroids", DType::kFloat32, {centroids.total(), centroids.values().columns});
  const h5::Dataset sizes = file.create_dataset("sizes", DType::kInt64, {centroids.total()});
  const Range mine = centroids.mine();
  // The writes are collective, so every rank makes as many as the largest shard needs.
  for (const Range slab : chunks({0, Partition(centroids.total(), ranks).largest()}, slab_rows)) {
    const Range part{std::min(slab.begin, mine.size()), std::min(slab.end, mine.size())};
    values.write(part.shifted(mine.begin), centroids.values().slice(part));
    sizes.write(part.shifted(mine.begin), host_buffer(centroids.sizes()).slice(part));
    beat();
  }
}

void write_rows(const h5::File& file, const RowStream& rows, const Assignments& assignments) {
  const h5::Dataset labels = file.create_dataset("labels", DType::kInt64, {rows.source().rows()});
  const h5::Dataset scores = file.create_dataset("scores", DType::kFloat64, {rows.source().rows()});
  rows.for_each_round("Writing", [&](Range round) {
    std::vector<int64_t> nearest;
    std::vector<double> cosines;
    for (const Assignment& each : assignments.read(round)) {
      nearest.push_back(each.centroid);
      cosines.push_back(each.score);
    }
    labels.write(round, host_buffer(nearest));
    scores.write(round, host_buffer(cosines));
  });
}

}  // namespace

int64_t cluster_disk_bytes(const Embeddings& rows, int64_t centroids) {
  // A pass has two assignments of each row, which is more than one and the row's label and score.
  return rows.rows() * 2 * int64_t{sizeof(Assignment)} +
         centroids * (rows.dimensions() * size_of(DType::kFloat32) + size_of(DType::kInt64));
}

void write_cluster_file(const Path& path, const RowStream& rows, const Assignments& assignments,
                        const CentroidShard& centroids, const Communicator& ranks) {
  h5::File file = h5::File::create(path, ranks);
  write_centroids(file, centroids, rows.round_rows(), ranks.size());
  write_rows(file, rows, assignments);
  file.close();
}

void add_row_names(const Path& path, const RowNames& names) {
  h5::File file = h5::File::open_to_extend(path);
  h5::write_strings(file, "names", names.rows(), [&](Range rows) { return names.names(rows); });
  file.close();
}

CentroidFile::CentroidFile(const Path& path) {
  try {
    open(path);
  } catch (const InputError&) {
    throw;
  } catch (const FileError&) {
    throw;
  } catch (const Error& damage) {
    throw InputError("{}. Write or copy the file again.", damage.what());
  }
}

void CentroidFile::open(const Path& path) {
  file_ = open_array_file(path);
  const ArrayFile::Shapes shapes = file_->shapes();
  // A .npy's matrix has no name, and its names file adds further arrays.
  const auto found = shapes.size() == 1 || shapes.contains("") ? shapes.begin() : shapes.find("centroids");
  if (found != shapes.end() && found->second.size() == 2) values_ = file_->open(found->first);
  if (!values_ || values_->kind() == ElementKind::kText) {
    throw InputError(
        "{} has no matrix of numbers that is named \"centroids\" or is its only array. Give a file that `throng "
        "cluster` wrote.",
        path.string());
  }
  describe({.name = path.string(), .rows = found->second[0], .dimensions = found->second[1]});
}

}  // namespace throng
