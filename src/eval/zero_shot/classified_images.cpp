#include "eval/zero_shot/classified_images.hpp"

#include "core/log.hpp"
#include "core/units.hpp"
#include "data/pack/messages.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "eval/embed/source_embedding.hpp"

namespace throng {
namespace {

constexpr int64_t kSortingBytes = 16 * kMiB;
constexpr int64_t kImagesAtOnce = 1024;

/// In a record, this is followed by the image's name.
struct Verdict {
  int64_t label;  ///< -1 for none
  Prediction prediction;
};

/// The data's classes on every rank, and the candidates that they and the job's file make.
class Classes {
 public:
  /// `names` are rank 0's. The class `unlabelled` is none. Collective.
  Classes(const StringTable& names, int64_t unlabelled, const ZeroShotJob& job) : unlabelled_(unlabelled) {
    std::string bytes;
    if (job.ranks.is_root()) pack::append_strings(bytes, names);
    bytes = job.ranks.broadcast(std::move(bytes));
    ByteReader reader(bytes, "the classes' names");
    names_ = pack::take_strings(reader);
    for (int64_t label = 0; label < names_.size(); ++label) {
      if (label != unlabelled) candidates_.push_back({.name = std::string(names_[label]), .label = label});
    }
    are_labels_ = candidates_.size() > 1;
    if (!are_labels_) candidates_.clear();
    job.ranks.agree([&] { candidates_ = choose_candidates(std::move(candidates_), job.class_names); });
    const auto example = [&](const Candidate& candidate) {
      return fmt::format("{} for {}", in_quotes(job.templates[0].filled(candidate.words)), in_quotes(candidate.name));
    };
    log_info("The first template gives from {} to {}.", example(candidates_.front()), example(candidates_.back()));
  }

  const std::vector<Candidate>& candidates() const { return candidates_; }
  bool are_labels() const { return are_labels_; }
  int64_t label_of(int64_t stored) const { return are_labels_ && stored != unlabelled_ ? stored : -1; }
  std::string_view name_of(int64_t label) const { return label >= 0 ? names_[label] : std::string_view(); }

 private:
  StringTable names_;
  int64_t unlabelled_;
  bool are_labels_ = false;
  std::vector<Candidate> candidates_;
};

/// Collects embedded images, has them classified, and counts the right answers.
class Tally {
 public:
  Tally(const Classes& classes, int64_t images, const ZeroShotJob& job)
      : classes_(classes),
        job_(job),
        images_(images),
        classifier_(classes.candidates(), job.templates, job.text, images, job.ranks, job.images.device()),
        listed_(job.ranks, job.scratch.string() + ".listed") {}

  bool lists() const { return job_.lists_all || !classes_.are_labels(); }

  void add(int64_t stored_label, std::span<const float> embedding) {
    labels_.push_back(classes_.label_of(stored_label));
    embeddings_.insert(embeddings_.end(), embedding.begin(), embedding.end());
  }

  /// Classifies the images that were added since the last call. Collective.
  std::vector<Verdict> judge() {
    std::vector<Verdict> verdicts;
    for (const Prediction& prediction :
         classifier_.predict(host_buffer(embeddings_, job_.images.dimensions()), labels_)) {
      const int64_t label = labels_[verdicts.size()];
      labelled_ += label >= 0 ? 1 : 0;
      first_ += prediction.place == 1 ? 1 : 0;
      first_five_ += prediction.place > 0 ? 1 : 0;
      verdicts.push_back({label, prediction});
    }
    labels_.clear();
    embeddings_.clear();
    return verdicts;
  }

  /// For this rank's next row.
  void list(const Verdict& verdict, std::string_view name) { listed_.add({bytes_of(verdict), as_bytes(name)}); }

  /// Collective.
  ZeroShotCounts finish() const {
    listed_.visit_on_root([this](Bytes record) {
      const auto [label, prediction] = take_front<Verdict>(record);
      job_.list({as_text(record), classes_.name_of(label), classes_.candidates()[prediction.candidate],
                 prediction.score, prediction.place});
    });
    const auto total = [this](int64_t count) { return job_.ranks.all_reduce(count, Reduction::kSum); };
    return {.images = images_,
            .labelled = total(labelled_),
            .first = total(first_),
            .first_five = total(first_five_),
            .classes = std::ssize(classes_.candidates()),
            .cut_prompts = classifier_.cut_prompts()};
  }

 private:
  const Classes& classes_;
  const ZeroShotJob& job_;
  int64_t images_;
  ZeroShotClassifier classifier_;
  std::vector<float> embeddings_;  ///< [waiting images, dimensions]
  std::vector<int64_t> labels_;    ///< [waiting images]
  RecordSpool listed_;
  int64_t labelled_ = 0;  ///< this and the next two count this rank's images
  int64_t first_ = 0;
  int64_t first_five_ = 0;
};

}  // namespace

ZeroShotCounts classify_images(const DatasetInfo& dataset, bool keeps_labels, IoQueue& io, const ZeroShotJob& job) {
  const Communicator& ranks = job.ranks;
  StringTable names;
  if (keeps_labels) ranks.agree_on_root([&] { names = read_class_names(dataset.folder); });
  const Classes classes(names, find_unlabelled_class(names, ranks), job);
  Tally tally(classes, dataset.images, job);

  // An image's name and its verdict arise on different ranks, and meet in the sorter of the rank that owns its row.
  enum Part : uint64_t { kVerdict, kName };
  const Partition owners(dataset.images, ranks.size());
  RoutedSorter by_row(ranks, kSortingBytes, job.scratch.string() + ".sorted");
  const auto take = [&](std::span<const EmbeddedImage> images) {
    for (const EmbeddedImage& image : images) {
      require_direction(image.embedding, fmt::format("row {}", image.row));
      tally.add(image.label, image.embedding);
    }
    const std::vector<Verdict> verdicts = tally.judge();
    if (!tally.lists()) return;
    for (size_t i = 0; i < images.size(); ++i) {
      by_row.send(ranks.rank(), {static_cast<uint64_t>(images[i].row), kVerdict}, {bytes_of(verdicts[i])});
    }
    by_row.exchange();
  };
  const SeeName see_name = [&](const StoredSample& sample, std::string_view name) {
    by_row.send(owners.owner(sample.source_row), {static_cast<uint64_t>(sample.source_row), kName}, {as_bytes(name)});
  };
  embed_dataset(dataset, job.images, ranks, io, take, never_break, tally.lists() ? see_name : SeeName());

  Verdict verdict{};
  by_row.arrived().drain([&](const SortKey& key, Bytes record) {
    if (key[1] == kName) return tally.list(verdict, as_text(record));
    verdict = take_front<Verdict>(record);
  });
  return tally.finish();
}

ZeroShotCounts classify_images(const ImageSources& sources, const ZeroShotJob& job) {
  const Communicator& ranks = job.ranks;
  std::optional<Classes> classes;
  int64_t expected = 0;
  if (const auto rehearsed = SourceEmbeddings::rehearse(sources, job.images, ranks, job.scratch)) {
    classes.emplace(rehearsed->class_names(), -1, job);
    expected = rehearsed->images();
  } else if (sources.options().label_rule().kind() == pack::LabelRule::Kind::kNone) {
    classes.emplace(StringTable(), -1, job);
  } else if (sources.has_command()) {
    log_info("A command is read only once, so its classes are checked after all images are embedded.{}",
             job.class_names ? "" : " If they have no labels, stop now and give --class-names F.");
  }
  SourceEmbeddings embedded(sources, job.images, expected, ranks, job.scratch);
  if (!classes) {
    classes.emplace(embedded.class_names(), -1, job);
  } else if (expected > 0 && embedded.images() != expected) {
    throw AgreedError("the images changed while they were read. Run the command again.", ExitStatus::kFailure);
  }
  Tally tally(*classes, embedded.images(), job);

  std::vector<std::string> names;
  int64_t turns_left = ceil_div(ranks.all_reduce(embedded.rows().size(), Reduction::kMax), kImagesAtOnce);
  const auto take_turn = [&] {
    const std::vector<Verdict> verdicts = tally.judge();
    for (size_t i = 0; tally.lists() && i < verdicts.size(); ++i) tally.list(verdicts[i], names[i]);
    names.clear();
    --turns_left;
  };
  embedded.drain([&](const SourceEmbedding& image) {
    names.push_back(sources.stored_name(image.source, image.name));
    require_direction(image.embedding, names.back());
    tally.add(image.label, image.embedding);
    if (std::ssize(names) == kImagesAtOnce) take_turn();
  });
  while (turns_left > 0) take_turn();  // every rank takes as many as the one with the most images

  ZeroShotCounts counts = tally.finish();
  counts.skipped = embedded.skipped();
  return counts;
}

}  // namespace throng
