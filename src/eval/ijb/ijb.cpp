#include "eval/ijb/ijb.hpp"

#include <cmath>

#include "comm/gather.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "eval/ijb/open_set.hpp"
#include "eval/pairs/roc.hpp"
#include "eval/retrieval/retrieval_metrics.hpp"
#include "formats/archives/image_store.hpp"
#include "search/retrieval.hpp"

namespace throng {
namespace {

constexpr int64_t kPairsPerChunk = 1 << 20;

/// Scores this rank's `pairs`, which is [pairs, 2] row numbers. Rank 0 gets the scores of all ranks. Collective.
std::vector<double> score_pairs(const kernels::Rows& rows, const std::vector<int32_t>& pairs, const Communicator& ranks,
                                const Device& device) {
  const int64_t count = std::ssize(pairs) / 2;
  const Array listed(device, DType::kInt32, kPairsPerChunk, 2);
  const Array scored(device, DType::kFloat64, kPairsPerChunk);
  std::vector<double> all;
  const int64_t total = ranks.all_reduce(count, Reduction::kSum);
  if (ranks.is_root()) all.reserve(total);
  for (const Range chunk : chunks({0, ranks.all_reduce(count, Reduction::kMax)}, kPairsPerChunk)) {
    const Range part = chunk.intersect({0, count});
    if (!part.empty()) {
      copy(host_buffer(pairs, 2).slice(part), listed.first(part.size()));
      kernels::score_listed_pairs(rows, listed.first(part.size()), scored.first(part.size()));
    }
    const std::vector<double> scores = gather_on_root(ranks, to_vector<double>(scored.first(part.size())));
    all.insert(all.end(), scores.begin(), scores.end());
  }
  return all;
}

Image aligned_face(const IjbSet& set, const IjbImage& image, Bytes bytes) {
  try {
    return align_face(decode_image(bytes), image.landmarks);
  } catch (const InputError& reason) {
    throw InputError("{}: {}. Unpack the set again.", (set.crops / image.name).string(), reason.what());
  }
}

HostEmbeddings select_templates(const char* name, const IjbSubjects& side, const std::vector<float>& templates,
                                int64_t dimensions) {
  std::vector<float> values;
  for (const int64_t row : side.template_rows) {
    values.insert(values.end(), templates.begin() + row * dimensions, templates.begin() + (row + 1) * dimensions);
  }
  return {name, std::move(values), dimensions, side.subjects};
}

}  // namespace

std::vector<uint8_t> sample_faces(const IjbSet& set, int64_t count, Framing framing) {
  const int64_t taken = std::min(count, std::ssize(set.images));
  const auto image_at = [&](size_t step) -> const IjbImage& { return set.images[step * set.images.size() / taken]; };
  std::vector<std::string> names(taken);
  for (size_t step = 0; step < names.size(); ++step) names[step] = image_at(step).name;
  std::vector<uint8_t> pixels;
  // pool_templates() reports an image that is missing.
  read_named_images(set.crops, names, [&](size_t step, Bytes bytes) {
    append_framed(aligned_face(set, image_at(step), bytes), framing, pixels);
  });
  return pixels;
}

std::vector<float> pool_templates(const IjbSet& set, ImageEmbedder& embedder, bool by_detector_score,
                                  const Communicator& ranks) {
  const int64_t dimensions = embedder.dimensions();
  std::vector<double> sums(set.templates * dimensions);  // [templates, dimensions]
  Progress progress("Embedding " + set.name, std::ssize(set.images));
  const auto align = [&](int64_t index, Bytes bytes) { return aligned_face(set, set.images[index], bytes); };
  ImageQueue queue(embedder, align, [&](int64_t index, std::span<const float> embedding) {
    const IjbImage& image = set.images[index];
    const double weight = (by_detector_score ? image.detector_score : 1.0) / image.images_of_media;
    for (int64_t i = 0; i < dimensions; ++i) sums[image.template_row * dimensions + i] += weight * embedding[i];
    progress.update(index + 1);
  });
  std::vector<std::string> names;
  names.reserve(set.images.size());
  for (const IjbImage& image : set.images) names.push_back(image.name);
  const std::vector<size_t> missing = read_named_images(
      set.crops, names, [&](size_t index, Bytes bytes) { queue.push(static_cast<int64_t>(index), bytes); });
  if (!missing.empty())
    throw Error("{} has gone from {}. Unpack the set again.", names[missing[0]], set.crops.string());
  queue.flush();

  ranks.all_reduce(host_buffer(sums), Reduction::kSum);
  std::vector<float> templates(sums.begin(), sums.end());
  for (int64_t row = 0; row < set.templates; ++row) {
    if (!std::isfinite(normalise(std::span(templates).subspan(row * dimensions, dimensions)))) return {};
  }
  return templates;
}

nlohmann::json verify_templates(const IjbSet& set, const std::vector<float>& templates, const Communicator& ranks,
                                const Device& device) {
  const Array values = to_device(device, templates, std::ssize(templates) / set.templates);
  const Array norms(device, DType::kFloat64, set.templates);
  const Array labels(device, DType::kInt64, set.templates);
  const kernels::Rows rows{.values = values, .norms = norms, .labels = labels, .cosine = false};
  std::vector<double> genuine = score_pairs(rows, set.genuine_pairs, ranks, device);
  std::vector<double> impostors = score_pairs(rows, set.impostor_pairs, ranks, device);

  nlohmann::json metrics{{"pairs", genuine.size() + impostors.size()}, {"genuine", genuine.size()}, {"auc", nullptr}};
  for (const double far : kReportedFars) metrics[tar_name(far)] = nullptr;
  if (genuine.empty() || impostors.empty()) return metrics;
  const Roc roc(std::move(genuine), std::move(impostors));
  metrics["auc"] = roc.area();
  for (const double far : kReportedFars) metrics[tar_name(far)] = roc.tar_nearest(far);
  return metrics;
}

nlohmann::json identify_templates(const IjbSet& set, const std::vector<float>& templates, const Communicator& ranks,
                                  const Device& device) {
  const int64_t dimensions = std::ssize(templates) / set.templates;
  const HostEmbeddings probes = select_templates("the probes", set.probes, templates, dimensions);
  const HostEmbeddings gallery = select_templates("the gallery", set.gallery, templates, dimensions);
  const std::unique_ptr<Collectives> collectives = make_collectives(ranks, device);
  const Retrieval found =
      retrieve({probes, gallery, ranks, device, *collectives},
               {.sweep = {.cosine = false}, .matching = Matching::kLabels, .depth = Depth::kFirstMatch});
  nlohmann::json metrics = rank_metrics(found.ranks, 1);
  metrics["gallery"] = gallery.rows();

  nlohmann::json& open_set = metrics["open_set"];
  for (const int half : {1, 2}) {
    const HostEmbeddings alone = select_templates("the gallery", set.galleries.at(half - 1), templates, dimensions);
    open_set[fmt::format("G{}", half)] = open_set_metrics({probes, alone, ranks, device, *collectives});
  }
  for (const double fpir : kReportedFpirs) {
    const nlohmann::json first = open_set["G1"][tpir_name(fpir)];
    const nlohmann::json second = open_set["G2"][tpir_name(fpir)];
    nlohmann::json& mean = open_set["mean"][tpir_name(fpir)];
    if (first.is_number() && second.is_number()) mean = (first.get<double>() + second.get<double>()) / 2;
  }
  return metrics;
}

}  // namespace throng
