#include "eval/embed/source_decoding.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/log.hpp"
#include "core/workers.hpp"
#include "data/augment/transform.hpp"
#include "data/sorting/record_sorter.hpp"

namespace throng {
namespace {

/// A batch of large files is cut short here.
constexpr int64_t kMostEncodedBytes = 64 * kMiB;
constexpr int64_t kSortingBytes = 8 * kMiB;
constexpr int64_t kShownWhenAllAreBad = 100;

/// Fills `pixels`, or sets the sample's problem. Frees its bytes.
void decode(pack::RawSample& sample, const Framing& framing, uint8_t* pixels) {
  std::string bytes;
  bytes.swap(sample.bytes);
  if (!sample.problem.empty()) return;
  try {
    Image framed;
    frame(decode_image(as_bytes(bytes)), framing, framed);
    std::ranges::copy(framed.pixels, pixels);
  } catch (const InputError& reason) {
    sample.problem = reason.what();
  }
}

}  // namespace

BadImages::BadImages(const ImageSources& sources, const Communicator& ranks, const Path& scratch)
    : sources_(sources), ranks_(ranks), scratch_(scratch.string() + ".bad"), lines_(ranks, scratch_) {}

void BadImages::add(const SourceImage& image) {
  const auto& [position, sample] = image;
  const std::string line = fmt::format("{}: {}", sources_.shown_name(position.source, sample.name), sample.problem);
  lines_.add({bytes_of(sort_key(position)), as_bytes(line)});
}

int64_t BadImages::report(int64_t good) const {
  good = ranks_.all_reduce(good, Reduction::kSum);
  const int64_t bad = ranks_.all_reduce(lines_.size(), Reduction::kSum);
  RecordSorter sorted(kSortingBytes, fmt::format("{}.sorted.{}", scratch_.string(), getpid()));
  lines_.visit_on_root([&](Bytes record) {
    const auto key = take_front<SortKey>(record);
    sorted.add(key, {record});
  });
  ranks_.agree_on_root([&] {
    int64_t shown = 0;
    sorted.drain([&](const SortKey& /*key*/, Bytes line) {
      if (good > 0 || shown++ < kShownWhenAllAreBad) log_info("bad: {}", as_text(line));
    });
    if (good == 0 && bad == 0) {
      std::vector<std::string> arguments = sources_.options().sources;
      std::ranges::transform(arguments, arguments.begin(), pack::shown_argument);
      throw InputError("there is no image in {}. Give images, folders or archives of them, or a packed data set.",
                       fmt::join(arguments, ", "));
    }
    if (good == 0) throw InputError("no image can be used, for the reasons above. Mend that, or name other images.");
    if (bad > 0 && !sources_.options().skip_bad) {
      throw InputError("{} of {} images {} bad, as listed above. Mend or remove them, or pass --on-bad skip.", bad,
                       good + bad, bad == 1 ? "is" : "are");
    }
  });
  return bad;
}

void decode_share(const ImageSources& sources, const DecodingOptions& options, BadImages& bad,
                  const TakeDecoded& take) {
  const int64_t image_bytes = options.framing.size.bytes();
  std::vector<uint8_t> pixels;
  std::vector<SourceImage> waiting;
  int64_t waiting_bytes = 0;
  Workers workers(options.threads, "reading");
  const auto hand_over = [&] {
    pixels.resize(waiting.size() * image_bytes);
    workers.run(std::ssize(waiting), [&](int64_t index, int /*worker*/) {
      decode(waiting[index].sample, options.framing, &pixels[index * image_bytes]);
    });
    std::vector<SourceImage> good;
    for (size_t index = 0; index < waiting.size(); ++index) {
      if (!waiting[index].sample.problem.empty()) {
        bad.add(waiting[index]);
        continue;
      }
      std::memmove(&pixels[good.size() * image_bytes], &pixels[index * image_bytes], image_bytes);
      good.push_back(std::move(waiting[index]));
    }
    waiting.clear();
    waiting_bytes = 0;
    pixels.resize(good.size() * image_bytes);
    if (!good.empty()) take(std::move(good), host_buffer(pixels, image_bytes));
  };
  sources.read_share([&](SourceImage&& image) {
    waiting_bytes += std::ssize(image.sample.bytes);
    waiting.push_back(std::move(image));
    if (std::ssize(waiting) == options.batch || waiting_bytes >= kMostEncodedBytes) hand_over();
  });
  if (!waiting.empty()) hand_over();
}

}  // namespace throng
