#include "data/pack/pack.hpp"

#include "app/command.hpp"
#include "comm/signals.hpp"
#include "core/host.hpp"
#include "data/pack/output.hpp"

namespace throng {
namespace {

nlohmann::json json_of(const DatasetInfo& dataset) {
  return {{"out", dataset.folder.string()},     {"images", dataset.images},
          {"classes", dataset.classes},         {"shards", dataset.blocks.shards()},
          {"fingerprint", dataset.fingerprint}, {"has_captions", dataset.has_captions}};
}

nlohmann::json json_of(const pack::Saved& saved) { return {{"images", saved.images}, {"shards", saved.shards}}; }

nlohmann::json json_of(const pack::Spread& spread, const std::vector<pack::Example>& examples) {
  nlohmann::json json{
      {"images_per_class", {{"least", spread.least}, {"median", spread.median}, {"most", spread.most}}}};
  for (const auto& [name, class_name] : examples) json["examples"].push_back({{"name", name}, {"class", class_name}});
  return json;
}

nlohmann::json json_of(const pack::Counts& counts, const pack::Options& options) {
  nlohmann::json json{{"dropped_classes", counts.too_rare.classes},
                      {"dropped_images", counts.too_rare.images},
                      {"cut_classes", counts.cut.classes},
                      {"cut_images", counts.cut.images},
                      {"shared_classes", counts.shared_classes}};
  if (!options.labels.empty()) json["unclustered_images"] = counts.unclustered_images;
  if (options.edits.empty()) return json;
  const pack::EditCounts& edits = counts.edits;
  json["edits"] = {{"dropped_images", edits.dropped_images},
                   {"relabelled_images", edits.relabelled_images},
                   {"merged_classes", edits.merged_classes},
                   {"dropped_classes", edits.dropped_classes},
                   {"new_classes", edits.new_classes}};
  return json;
}

nlohmann::json json_of(const pack::CaptionFaults& faults, const std::vector<pack::CaptionExample>& examples) {
  nlohmann::json json{{"missing", faults.missing},
                      {"empty", faults.empty},
                      {"overlong", faults.overlong},
                      {"not_utf8", faults.not_utf8},
                      {"examples", nlohmann::json::array()}};
  for (const auto& [name, caption] : examples) json["examples"].push_back({{"name", name}, {"caption", caption}});
  return json;
}

/// What follows a count of images.
std::string text_of_contents(int64_t classes, bool has_captions) {
  if (!has_captions) return fmt::format("of {} classes", classes);
  return classes == 1 ? "with captions" : fmt::format("with captions, of {} classes", classes);
}

/// `found` is a Report or a Preview.
template <class Found>
std::string text_of_examples(const Found& found, bool has_captions) {
  const bool shows_classes = !has_captions || !pack::is_unlabelled(found.spread, found.examples);
  return (shows_classes ? pack::describe(found.spread, found.examples) : "") + pack::describe(found.caption_examples);
}

char parse_separator(const std::string& text) {
  if (text.empty()) return 0;
  if (text == "tab" || text == "\\t") return '\t';
  if (text == "comma") return ',';
  if (text == "semicolon") return ';';
  if (text.size() == 1 && text.find_first_of("\"\r\n") == std::string::npos) return text[0];
  throw InputError("--separator {} must be tab, comma, semicolon, or one character that is no quote.", text);
}

std::string text_of(const pack::Counts& counts, const pack::Options& options) {
  std::string text;
  if (counts.bad_captions.total() > 0) text += fmt::format("bad captions: {}\n", counts.bad_captions.describe());
  if (const pack::EditCounts& edits = counts.edits; !options.edits.empty()) {
    text += fmt::format(
        "by --edits: {} images dropped and {} relabelled; {} classes merged into others, {} dropped and {} new\n",
        edits.dropped_images, edits.relabelled_images, edits.merged_classes, edits.dropped_classes, edits.new_classes);
  }
  if (counts.unclustered_images > 0) {
    text += fmt::format("dropped by --labels: {} images whose label is -1\n", counts.unclustered_images);
  }
  if (counts.too_rare.classes > 0) {
    text += fmt::format("dropped by --min-images: {} classes with {} images\n", counts.too_rare.classes,
                        counts.too_rare.images);
  }
  if (counts.cut.images > 0) {
    text += fmt::format("cut away: {} images, and {} whole classes\n", counts.cut.images, counts.cut.classes);
  }
  return text;
}

std::string text_of(const pack::Report& report, const pack::Options& options) {
  std::string text;
  for (const DatasetInfo& dataset : report.datasets) {
    text += fmt::format("{}: {} images {}, {}\n", dataset.folder.string(), dataset.images,
                        text_of_contents(dataset.classes, dataset.has_captions),
                        format_bytes(dataset.blocks.first_byte.back()));
  }
  if (report.counts.skipped > 0) {
    text += fmt::format("skipped as bad: {}, listed in {}\n", report.counts.skipped,
                        (report.datasets[0].folder / pack::kSkippedName).string());
  }
  return text + text_of(report.counts, options) + text_of_examples(report, report.datasets[0].has_captions);
}

std::string text_of(const pack::Preview& preview, const pack::Options& options) {
  const int64_t bad_samples = preview.counts.skipped;
  std::string text = fmt::format("{} {} images {}{}. No image was decoded, and nothing was written.\n",
                                 preview.is_whole ? "The sources have" : "The start of the sources has",
                                 preview.source_images, text_of_contents(preview.source_classes, preview.has_captions),
                                 bad_samples > 0 ? fmt::format(", and {} bad samples", bad_samples) : "");
  const pack::ClassOptions& cuts = options.classes;
  if (!preview.is_whole && (cuts.min_images > 1 || cuts.max_images > 0 || cuts.max_classes > 0 || cuts.holdout > 0)) {
    text += "not applied, since they need all of the sources: --min-images, --max-images, --max-classes, --holdout\n";
  }
  text += text_of(preview.counts, options);
  if (preview.spread.images != preview.source_images || preview.spread.classes != preview.source_classes) {
    text += fmt::format("left to pack: {} images of {} classes\n", preview.spread.images, preview.spread.classes);
  }
  return text + text_of_examples(preview, preview.has_captions);
}

class Pack final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments
        .add("sources", options_.sources,
             "Identity folders, loose or in tar or zip files; RecordIO; WebDataset shards, with {0..9}, :: or "
             "pipe:COMMAND; Parquet; lists or CSV of path and label or caption; packed data sets")
        .required();
    arguments.add("--out", options_.out, "The folder to write; all ranks must see it").path();
    arguments.flag("--dry-run", dry_run_, "Show the classes that would be found, in seconds, and write nothing");
    arguments.add("--label-from", options_.label_from, "Where a label is: folder, cls, json:KEY, name:REGEX or none");
    arguments.flag("--captions", options_.captions.wanted,
                   "Store each image's caption, from its .txt file or a column");
    arguments.flag("--no-captions", options_.no_captions, "Leave out the captions that the sources have");
    arguments.add("--caption-column", options_.captions.column, "The column of captions, by name or from 1");
    arguments.add("--image-column", options_.captions.image_column, "With --captions, the column of paths or images");
    arguments.add("--separator", separator_, "Of a table of captions: tab, comma, semicolon or one character");
    arguments.add("--encoding", options_.captions.encoding, "Of captions' text files that are not UTF-8 or UTF-16");
    arguments.add("--password-file", options_.password_file, "A file or pipe that holds the password of encrypted zips")
        .path();
    arguments.add("--on-bad", on_bad_, "Whether bad samples fail the pack or are left out").one_of({"fail", "skip"});
    arguments.add("--classes", classes_, "Whether one name in several sources is one class").one_of({"merge", "apart"});
    arguments.add("--min-images", options_.classes.min_images, "Drop the classes that have fewer").at_least(0);
    arguments
        .add("--max-images", options_.classes.max_images, "Keep this many of a larger class, at random; 0 keeps all")
        .at_least(0);
    arguments.add("--max-classes", options_.classes.max_classes, "Keep this many classes, at random; 0 keeps all")
        .at_least(0);
    arguments.add("--keep-classes", options_.keep_classes, "Keep the classes that this file lists, one on each line")
        .path();
    arguments
        .add("--edits", options_.edits,
             "Apply these tables of drops, relabels and merges, such as audit's findings.csv")
        .path();
    arguments.flag("--new-classes", options_.new_classes, "Let edits send images to classes that no source has");
    arguments.add("--labels", options_.labels, "Make the classes the clusters in this output of `throng cluster`")
        .path();
    arguments.add("--root", options_.lists.root, "Where a list's paths start, if not at the list").path();
    arguments.add("--label-column", options_.lists.label_column, "A list's label column, by name or from 1");
    arguments.add("--columns", options_.lists.columns, "What a list's columns hold, as in path,label,-");
    arguments.add("--max-side", options_.max_side, "Shrink pictures with a longer side; 0 keeps all").between(0, 65500);
    arguments
        .add("--landmarks", options_.landmarks, "Align faces to 112 x 112 by this table of name, x1, y1 ... x5, y5")
        .path();
    arguments.add("--landmark-columns", options_.landmark_columns,
                  "What its columns hold, as in name,-,x1,y1, ... x5,y5");
    arguments.add("--quality", options_.quality, "Of a JPEG that is shrunk or aligned").between(1, 100);
    arguments.add("--holdout", options_.classes.holdout, "The share of classes that go to --holdout-out")
        .between(0, 0.99);
    arguments.add("--holdout-out", options_.holdout_out, "The folder for the held-out classes").path();
    arguments.add("--seed", seed_, "Of the shuffle, and of all that is kept or held out at random").at_least(0);
    arguments.add("--shard-size", shard_size_, "The size to aim at; each rank holds one shard in memory");
    arguments.flag("--force", options_.force, "Replace a data set at --out");
  }

  Result run(const Context& context) override {
    options_.skip_bad = on_bad_ == "skip";
    options_.classes.apart = classes_ == "apart";
    options_.classes.seed = seed_;
    options_.captions.separator = parse_separator(separator_);
    options_.shard_bytes = parse_bytes(shard_size_, "--shard-size");
    if (options_.shard_bytes < 16 * kKiB || options_.shard_bytes > kGiB) {
      throw InputError("--shard-size {} must lie between 16KiB and 1GiB. Give its unit, as in 256MiB.", shard_size_);
    }
    if (dry_run_) return preview(context);
    if (options_.out.empty()) throw InputError("--out is required, and must not be empty. Name a folder to write.");
    const pack::Report report = pack::run(options_, context.world, context.device.threads);
    nlohmann::json json{{"out", options_.out},
                        {"stopped", report.datasets.empty()},
                        {"resumed_from", json_of(report.at_start)},
                        {"saved", json_of(report.at_end)},
                        {"peak_bytes", context.world.all_gather(peak_resident_bytes())}};
    if (report.datasets.empty()) {
      return {json,
              fmt::format("Stopped with {} images read and {} shards written. The same command resumes.",
                          report.at_end.images, report.at_end.shards),
              ExitStatus::kStopped};
    }
    json.update(json_of(report.datasets[0]));
    json["skipped"] = report.counts.skipped;
    json.update(json_of(report.counts, options_));
    if (report.datasets.size() > 1) json["holdout"] = json_of(report.datasets[1]);
    json.update(json_of(report.spread, report.examples));
    if (report.datasets[0].has_captions)
      json["captions"] = json_of(report.counts.bad_captions, report.caption_examples);
    pack::warn_of_shape(report.spread, report.examples);
    return {json, text_of(report, options_)};
  }

 private:
  Result preview(const Context& context) const {
    release_stop_signals();  // there is no work to save
    const pack::Preview found = pack::preview(options_, context.world);
    nlohmann::json json = json_of(found.spread, found.examples);
    json.update({{"images", found.spread.images},
                 {"classes", found.spread.classes},
                 {"source_images", found.source_images},
                 {"source_classes", found.source_classes},
                 {"bad", found.counts.skipped},
                 {"whole", found.is_whole},
                 {"has_captions", found.has_captions}});
    if (found.has_captions) json["captions"] = json_of(found.counts.bad_captions, found.caption_examples);
    json.update(json_of(found.counts, options_));
    pack::warn_of_shape(found.spread, found.examples);
    return {json, text_of(found, options_)};
  }

  bool dry_run_ = false;
  pack::Options options_;
  std::string separator_;
  std::string on_bad_ = "fail";
  std::string classes_ = "merge";
  std::string shard_size_ = fmt::format("{}MiB", pack::kDefaultShardBytes / kMiB);
  int64_t seed_ = 0;
};

const Registration<Pack> kPack({"pack",
                                "Check, shuffle and pack images into a data set; the same command again resumes",
                                "mpirun -n 8 throng pack faces.zip --out data/faces --min-images 2", false});

}  // namespace
}  // namespace throng
