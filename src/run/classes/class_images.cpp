#include "run/classes/class_images.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "comm/gather.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/load/evaluation_reader.hpp"
#include "eval/embed/embedding_exchange.hpp"
#include "eval/embed/image_embedder.hpp"

namespace throng {
namespace {

/// Enough to tell right centres from wrong ones, and to show what all images have in common.
constexpr int64_t kKeptImagesSampled = 64;

}  // namespace

ClassImages::ClassImages(const ClassesSetup& setup, std::span<const int32_t> stored_rows)
    : setup_(setup),
      dimensions_(setup.deck.backbone.embedding),
      ends_(setup.world.all_gather(setup.trainer.objective().class_rows()->mine().end)) {
  setup.world.agree_on_root([&] {
    try {
      setup.trainer.model().tower->evaluation_cost(setup.deck.train.precision, setup.device.space, /*samples=*/1);
    } catch (const InputError& error) {
      throw InputError(
          "under head.init, and on a resume with other data, the backbone embeds the classes' images. But {}",
          error.what());
    }
  });
  for (size_t rank = 1; rank < ends_.size(); ++rank) ends_[rank] = std::max(ends_[rank], ends_[rank - 1]);
  std::vector<Which> mine;
  for (const int32_t row : stored_rows) mine.push_back(row == kNewClass ? Which::kNew : Which::kKept);
  which_ = gather_rows(setup.world, mine);
}

int64_t ClassImages::embed(const TrainingSet::Part& part, Which which, const Communicator* readers, const Take& take) {
  const auto is_wanted = [&](int64_t own_label) { return which_[part.label_of(own_label)] == which; };
  int64_t first_wanted = 0;
  while (first_wanted < part.dataset.classes && !is_wanted(first_wanted)) ++first_wanted;
  if (first_wanted == part.dataset.classes) return 0;

  std::optional<ImageEmbedder> embedder;
  std::optional<EvaluationReader> reader;
  if (readers != nullptr) {
    Tower* tower = setup_.trainer.tower();
    const int64_t batch = setup_.deck.train.micro_batch;
    embedder.emplace(*tower, EmbeddingOptions{.batch = batch, .flip = false}, setup_.device);
    reader.emplace(part.dataset, *readers, setup_.io, setup_.device, tower->framing(), batch,
                   ImageSelection{is_wanted, setup_.deck.data.on_bad == OnBadSample::kReplace});
  }
  Progress progress("Embedding the classes' images", part.dataset.images);
  int64_t total = 0;
  for (bool goes_on = true; goes_on;) {
    const int64_t passed = reader ? reader->images_passed() : 0;
    const Batch images = reader ? reader->next() : Batch{};
    enum Count { kEmbedded, kPassed, kStopping };
    std::array<int64_t, 3> counts{images.size(), passed, setup_.must_stop() ? 1 : 0};
    setup_.world.all_reduce(host_buffer(std::span<int64_t>(counts)), Reduction::kSum);
    if (counts[kStopping] > 0) {
      throw AgreedError(
          "the job had to stop before its centres were set. Nothing is lost, and the same command "
          "sets them again.",
          ExitStatus::kStopped);
    }
    std::vector<int64_t> labels(images.size());
    for (int64_t i = 0; i < images.size(); ++i) labels[i] = part.label_of(images[kLabel].as<int64_t>()[i]);
    goes_on = take(labels.empty() ? std::span<float>() : embedder->embed(images[kPixels]), labels);
    goes_on = goes_on && counts[kPassed] < part.dataset.images;
    total += counts[kEmbedded];
    progress.update(counts[kPassed]);
  }
  return total;
}

int64_t ClassImages::add_to_means(const TrainingSet::Part& part) {
  ClassRows& rows = *setup_.trainer.objective().class_rows();
  const auto holder = [&](const EmbeddedImage& image) {
    return std::ranges::upper_bound(ends_, image.label) - ends_.begin();
  };
  const auto add = [&](std::span<const EmbeddedImage> arrived) {
    for (const EmbeddedImage& image : arrived) rows.add_to_mean(image.label, image.embedding);
  };
  const auto send = [&](std::span<const float> embeddings, const std::vector<int64_t>& labels) {
    std::vector<EmbeddedImage> images;
    images.reserve(labels.size());
    for (int64_t i = 0; i < std::ssize(labels); ++i) {
      images.push_back({.row = i, .label = labels[i], .embedding = embeddings.subspan(i * dimensions_, dimensions_)});
    }
    exchange_embeddings(std::move(images), dimensions_, holder, setup_.world, add);
    return true;
  };
  return embed(part, Which::kNew, setup_.trainer.tower() != nullptr ? &setup_.trainer.group() : nullptr, send);
}

KeptImages ClassImages::sample_kept(const TrainingSet::Part& part) {
  KeptImages sample;
  const auto gather = [&](std::span<const float> embeddings, const std::vector<int64_t>& labels) {
    std::ranges::copy(gather_rows(setup_.world, std::vector(embeddings.begin(), embeddings.end()), dimensions_),
                      std::back_inserter(sample.embeddings));
    std::ranges::copy(gather_rows(setup_.world, labels), std::back_inserter(sample.labels));
    return std::ssize(sample.labels) < kKeptImagesSampled;
  };
  // Rank 0 embeds them alone, so that they are the same images on any ranks.
  const Communicator alone = Communicator::self();
  embed(part, Which::kKept, setup_.world.is_root() ? &alone : nullptr, gather);
  sample.labels.resize(std::min<size_t>(sample.labels.size(), kKeptImagesSampled));
  sample.embeddings.resize(sample.labels.size() * dimensions_);
  return sample;
}

}  // namespace throng
