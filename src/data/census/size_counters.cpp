#include "data/census/size_counters.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "comm/gather.hpp"
#include "data/census/route.hpp"

namespace throng::census {
namespace {

/// A file's size is counted by its leading bits, as a float keeps them.
constexpr int kKeptBits = 14;
constexpr int64_t kBinsInOctave = int64_t{1} << (kKeptBits - 1);
constexpr size_t kSizesNamed = 3;

int64_t bin_of(int64_t bytes) {
  const int dropped = std::max(0, static_cast<int>(std::bit_width(static_cast<uint64_t>(bytes))) - kKeptBits);
  return dropped * kBinsInOctave + (bytes >> dropped);
}

int64_t start_of(int64_t bin) {
  const int64_t dropped = std::max<int64_t>(0, bin / kBinsInOctave - 1);
  return (bin - dropped * kBinsInOctave) << dropped;
}

/// Leaves only the sizes that a report may name: first the commonest, then the smallest and the largest.
void keep_notable(std::vector<PixelSize>& sizes) {
  if (sizes.empty()) return;
  const auto area = [](const PixelSize& one) { return std::pair(one.size.pixels(), one.size.height); };
  const auto [smallest, largest] = std::ranges::minmax(sizes, {}, area);
  std::ranges::sort(sizes, {}, [&](const PixelSize& one) { return std::pair(-one.images, area(one)); });
  const auto repeats = std::ranges::unique(sizes, {}, &PixelSize::size);
  sizes.resize(std::min(sizes.size() - repeats.size(), kSizesNamed));
  sizes.insert(sizes.end(), {smallest, largest});
}

}  // namespace

FileSizeCounter::FileSizeCounter() : files_(bin_of(kMaxImageBytes) + 1) {}

void FileSizeCounter::add(int64_t bytes) {
  ++files_[bin_of(std::min(bytes, kMaxImageBytes))];
  total_bytes_ += bytes;
  sizes_.least = std::min(sizes_.least, bytes);
  sizes_.most = std::max(sizes_.most, bytes);
}

FileSizes FileSizeCounter::finish(const Communicator& ranks) {
  ranks.all_reduce(host_buffer(files_), Reduction::kSum);
  std::partial_sum(files_.begin(), files_.end(), files_.begin());
  if (files_.back() == 0) return {};
  const int64_t least = ranks.all_reduce(sizes_.least, Reduction::kMin);
  const int64_t median_bin = std::ranges::lower_bound(files_, (files_.back() + 1) / 2) - files_.begin();
  const auto total_bytes = static_cast<double>(ranks.all_reduce(total_bytes_, Reduction::kSum));
  return {least, std::max(least, start_of(median_bin)), ranks.all_reduce(sizes_.most, Reduction::kMax),
          total_bytes / static_cast<double>(files_.back())};
}

void PictureCounter::add(Bytes file) {
  ++formats_[static_cast<size_t>(image_format(file))];
  try {
    const ImageSize size = image_size(file);
    ++images_[{size.height, size.width}];
  } catch (const InputError&) {
    ++unreadable_;
  }
}

Pictures PictureCounter::finish(const Communicator& ranks) {
  Pictures pictures{.unreadable = ranks.all_reduce(unreadable_, Reduction::kSum)};
  ranks.all_reduce(host_buffer(std::span<int64_t>(formats_)), Reduction::kSum);
  for (size_t format = 0; format < formats_.size(); ++format) {
    if (formats_[format] > 0) pictures.formats[name_of(static_cast<ImageFormat>(format))] += formats_[format];
  }

  // Photos from the web have very many sizes, so each size is summed on one rank, and only a few go on to rank 0.
  std::vector<std::vector<PixelSize>> outgoing(ranks.size());
  for (const auto& [sides, images] : std::exchange(images_, {})) {
    outgoing[(31 * sides.first + sides.second) % ranks.size()].push_back({{sides.first, sides.second}, images});
  }
  for (const auto& [size, images] : route(ranks, outgoing)) images_[{size.height, size.width}] += images;
  pictures.distinct_sizes = ranks.all_reduce(int64_t{std::ssize(images_)}, Reduction::kSum);
  std::vector<PixelSize> sizes;
  sizes.reserve(images_.size());
  for (const auto& [sides, images] : images_) sizes.push_back({{sides.first, sides.second}, images});
  keep_notable(sizes);
  sizes = gather_on_root(ranks, sizes);
  keep_notable(sizes);
  if (sizes.empty()) return pictures;
  pictures.commonest.assign(sizes.begin(), sizes.end() - 2);
  pictures.smallest = sizes.end()[-2].size;
  pictures.largest = sizes.back().size;
  return pictures;
}

}  // namespace throng::census
