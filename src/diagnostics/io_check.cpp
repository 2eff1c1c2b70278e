#include "diagnostics/io_check.hpp"

#include <unistd.h>

#include <numeric>
#include <optional>

#include "core/error.hpp"
#include "core/host.hpp"
#include "core/timer.hpp"
#include "io/hdf5.hpp"

namespace throng {
namespace {

std::vector<int64_t> row_numbers(Range rows) {
  std::vector<int64_t> numbers(rows.size());
  std::iota(numbers.begin(), numbers.end(), rows.begin);
  return numbers;
}

/// Returns whether the transfer was collective.
bool write_rows(const Communicator& ranks, const Path& path, int64_t total, Range rows, const Buffer& numbers) {
  h5::File file = h5::File::create(path, ranks);
  bool collective = false;
  {
    const h5::Dataset dataset = file.create_dataset("rows", DType::kInt64, {total});
    dataset.write(rows, numbers);
    collective = dataset.last_transfer_was_collective();
  }
  file.close();
  sync_to_disk(path);
  return collective;
}

bool read_rows(const Communicator& ranks, const Path& path, Range rows, const Buffer& numbers) {
  const h5::File file = h5::File::open(path, ranks);
  const h5::Dataset dataset = file.dataset("rows");
  dataset.read(rows, numbers);
  return dataset.last_transfer_was_collective();
}

}  // namespace

IoFindings check_collective_io(const Communicator& ranks, const Path& folder, int64_t bytes) {
  std::optional<Temporary> scratch;
  ranks.agree_on_root([&] {
    require_writable_folder(folder, "the folder for the I/O check (--folder)");
    scratch.emplace(folder / fmt::format("throng-selftest-{}-{}.h5", host_name(), getpid()));
    write_file(scratch->path(), "");
  });
  const Path path = ranks.broadcast(scratch ? scratch->path().string() : std::string());
  ranks.agree([&] {
    if (std::filesystem::is_directory(folder)) return;
    throw InputError("{} does not exist here. Give --folder one that all hosts share.", folder.string());
  });

  const Partition parts(ceil_div(bytes, sizeof(int64_t)) * ranks.size() + 1, ranks.size());
  const Range mine = parts[ranks.rank()];
  const Range other = parts[(ranks.rank() + ranks.size() / 2) % ranks.size()];
  const std::vector<int64_t> written = row_numbers(mine);
  std::vector<int64_t> read(other.size());
  const auto total_bytes = static_cast<double>(parts.total() * sizeof(int64_t));

  IoFindings findings;
  ranks.barrier();
  Stopwatch clock;
  const bool wrote_together = write_rows(ranks, path, parts.total(), mine, host_buffer(written));
  findings.written_bytes_per_s = total_bytes / ranks.all_reduce(clock.lap(), Reduction::kMax);
  const bool read_together = read_rows(ranks, path, other, host_buffer(read));
  findings.read_bytes_per_s = total_bytes / ranks.all_reduce(clock.lap(), Reduction::kMax);

  if (read != row_numbers(other)) {
    findings.fault = fmt::format("what another rank wrote in {} reads back differently", folder.string());
  } else if (!wrote_together || !read_together) {
    findings.fault = "HDF5 fell back to independent transfers";
  }
  return findings;
}

}  // namespace throng
