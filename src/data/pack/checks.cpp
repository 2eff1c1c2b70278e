#include "data/pack/checks.hpp"

#include "core/encodings.hpp"
#include "core/error.hpp"
#include "data/dataset.hpp"
#include "data/pack/sources/caption_table.hpp"

namespace throng::pack {
namespace {

namespace fs = std::filesystem;

bool is_same_folder(const Path& one, const Path& other) {
  std::error_code ignored;
  return real_path(one) == real_path(other) || fs::equivalent(one, other, ignored);
}

/// Whether writing a data set to `out` would add to, replace or remove a part of `source`.
bool would_change(const Source& source, const Path& out) {
  const std::string place = real_path(source.location);
  const Path folder = out.has_filename() ? out : out.parent_path();
  for (const Path& staging : {partial_path(folder), partial_path(folder / "dataset")}) {
    if (place.starts_with(real_path(staging))) return true;
  }
  if (is_same_folder(source.location, out)) return true;
  if (source.kind != SourceKind::kPacked) return false;
  if (real_path(out).starts_with(place)) return true;
  // A copy of a set may consist of links to the original's files.
  const DatasetInfo dataset = open_dataset(source.location);
  const auto lies_in_out = [&](const Path& file) {
    std::error_code ignored;
    return fs::is_symlink(file, ignored) && is_same_folder(fs::weakly_canonical(file, ignored).parent_path(), out);
  };
  for (int64_t shard = 0; shard < dataset.blocks.shards(); ++shard) {
    if (lies_in_out(dataset.shard_path(shard))) return true;
  }
  return lies_in_out(dataset.folder / kIndexName);
}

void refuse_changing(const std::vector<Source>& sources, std::string_view option, const std::string& out) {
  for (const Source& source : sources) {
    const bool is_folder = source.kind == SourceKind::kFolder || source.kind == SourceKind::kPacked;
    if (out.empty() || !is_folder || !would_change(source, out)) continue;
    throw InputError(
        "{} {} would change the source {}, which `pack` never does, even with --force. Name another folder.", option,
        out, source.shown);
  }
}

void check_caption_options(const Options& options) {
  const CaptionOptions& captions = options.captions;
  if (captions.wanted && options.no_captions) throw InputError("--captions and --no-captions contradict. Give one.");
  const bool names_column = !captions.column.empty() || !captions.image_column.empty();
  if (!captions.wanted && (names_column || captions.separator != 0 || !captions.encoding.empty())) {
    throw InputError("--caption-column, --image-column, --separator and --encoding serve --captions. Give that too.");
  }
  if (names_column && !options.lists.columns.empty()) {
    throw InputError(
        "--columns says what every column holds, so --caption-column and --image-column do not go with it. Give one or "
        "the other.");
  }
  if (captions.wanted && names_label_column(options.lists) && options.label_rule().kind() != LabelRule::Kind::kAuto) {
    throw InputError("both a column and {} say where the labels are. Give one of them.",
                     options.labels.empty() ? "--label-from" : "--labels");
  }
  if (!captions.encoding.empty() && !is_known_encoding(captions.encoding)) {
    throw InputError("--encoding {} is not known. Give a name such as windows-1252, latin1, shift_jis or gbk.",
                     captions.encoding);
  }
}

}  // namespace

void check_options(const Options& options) {
  check_caption_options(options);
  const bool is_labelled_otherwise = LabelRule(options.label_from).kind() != LabelRule::Kind::kAuto;
  if (!options.lists.label_column.empty() && (is_labelled_otherwise || !options.lists.columns.empty())) {
    throw InputError("--label-column and {} both say where the labels are. Give one of them.",
                     is_labelled_otherwise ? "--label-from" : "--columns");
  }
  if (!options.labels.empty() && (is_labelled_otherwise || !options.edits.empty() || options.classes.apart)) {
    throw InputError("--labels replaces all classes, so it does not go with {}. Leave one out, or pack twice.",
                     is_labelled_otherwise ? "--label-from" : (options.classes.apart ? "--classes apart" : "--edits"));
  }
  if (options.new_classes && options.edits.empty()) {
    throw InputError("--new-classes lets the rows of --edits make classes. Give that too.");
  }
  if (options.classes.max_images > 0 && options.classes.max_images < options.classes.min_images) {
    throw InputError("--max-images {} is below --min-images {}. Raise it.", options.classes.max_images,
                     options.classes.min_images);
  }
  if (!options.landmark_columns.empty() && options.landmarks.empty()) {
    throw InputError("--landmark-columns describes the file of --landmarks. Give that too.");
  }
  if ((options.classes.holdout > 0) != !options.holdout_out.empty()) {
    throw InputError("--holdout and --holdout-out go together. Give a share above 0, and a folder for those classes.");
  }
  if (!options.holdout_out.empty() && !options.out.empty() &&
      (real_path(options.holdout_out).starts_with(real_path(options.out)) ||
       real_path(options.out).starts_with(real_path(options.holdout_out)))) {
    throw InputError("--out and --holdout-out overlap. Name two separate folders.");
  }
  if (std::error_code ignored; !options.lists.root.empty() && !fs::is_directory(options.lists.root, ignored)) {
    throw InputError("--root {} is not a folder. Name the one that the list's paths start from.", options.lists.root);
  }
}

void check_sources(const Options& options, const std::vector<Source>& sources) {
  refuse_changing(sources, "--out", options.out);
  refuse_changing(sources, "--holdout-out", options.holdout_out);
  for (size_t i = 1; options.classes.apart && i < sources.size(); ++i) {
    if (sources[i].kind != SourceKind::kPacked || sources[i].argument != sources[i - 1].argument) continue;
    throw InputError("--classes apart tells arguments apart, and {} and {} come from one. Give each by itself.",
                     sources[i - 1].shown, sources[i].shown);
  }
}

}  // namespace throng::pack
