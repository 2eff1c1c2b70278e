// Reads an archive of images with a .txt file each: a WebDataset shard, or a tar or zip of a folder in any order.
#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "data/pack/sources/archive_samples.hpp"
#include "formats/archives/image_store.hpp"

namespace throng::pack {
namespace {

constexpr int64_t kPieceMembers = 256;
/// Names like "photo.1.jpg" and "photo.2.jpg" have one WebDataset key, and a whole archive may consist of them.
constexpr int64_t kMostMembersInGroup = 32;

std::string without_last_extension(const std::string& name) { return Path(name).replace_extension().string(); }

/// What an image has in common with its companions: "a/7" for "a/7.jpg", "a/7.txt" and "a/7.jpg.txt".
std::string stem_of(const std::string& name) { return without_extension(without_last_extension(name)); }

/// Cuts an archive into "groups": neighbours that have one WebDataset key, and so may belong together.
class Grouping {
 public:
  /// Takes each member's name in turn.
  bool starts_group(const std::string& name) {
    const bool starts =
        key_of(name) != key_of(previous_) || (members_ >= kMostMembersInGroup && stem_of(name) != stem_of(previous_));
    members_ = starts ? 1 : members_ + 1;
    previous_ = name;
    return starts;
  }

 private:
  std::string previous_;
  int64_t members_ = 0;
};

/// A "companion" is a caption's or a label's file.
struct Companion {
  std::string bytes;
  std::string problem;
};
/// By their names, with the extension in lower case.
using Companions = std::unordered_map<std::string, Companion>;

void add_companion(ArchiveReader& archive, Companions& companions) {
  const std::string& name = archive.name();
  const size_t dot = name.rfind('.');
  Companion& companion = companions[name.substr(0, dot) + lower_case(name.substr(dot))] = {};
  try {
    archive.read(companion.bytes, is_caption_file(name) ? kMaxCaptionFileBytes + 1 : kMaxImageBytes + 1);
  } catch (const InputError& error) {
    companion.problem = fmt::format("its {} file cannot be read ({})", name.substr(dot), error.what());
  }
}

const Companion* find_in(const Companions& companions, const std::string& image, const std::string& extension) {
  for (const std::string& name : {image + extension, without_last_extension(image) + extension}) {
    if (const auto found = companions.find(name); found != companions.end()) return &found->second;
  }
  return nullptr;
}

/// Every rank that shares the archive goes through all the names, but reads only the files of its own pieces.
class CaptionedArchive {
 public:
  CaptionedArchive(const Source& source, const ReadRequest& request, const Sink& sink)
      : source_(source), request_(request), sink_(sink), decryption_(source, request.password) {}

  void scan(ArchiveReader& archive) {
    std::string problem;
    Grouping grouping;
    for (int64_t members = 0; advance(archive, problem); ++members, beat()) {
      if (grouping.starts_group(archive.name())) end_group(members);
      if (request_.takes(piece_)) take(archive);
    }
    // check_password() has tried a file beforehand, but a command's output can be read only once, so it is tried here.
    if (source_.kind == SourceKind::kCommand) decryption_.require_proof();
    give_samples();
    if (!problem.empty() && request_.takes(piece_)) sink_({.piece = piece_, .problem = problem});
  }

 private:
  static bool advance(ArchiveReader& archive, std::string& problem) {
    try {
      return archive.next();
    } catch (const InputError& error) {
      problem = error.what();
      return false;
    }
  }

  bool is_companion(const std::string& name) const {
    const LabelRule& labels = request_.labels;
    return is_caption_file(name) || (labels.uses_file() && lower_case(name).ends_with(labels.extension()));
  }

  void end_group(int64_t members_before) {
    give_samples();
    if (members_before < (piece_ + 1) * kPieceMembers) return;
    ++piece_;
    decryption_.reset_failures();  // so that refusing a password does not depend on which pieces this rank reads
  }

  void take(ArchiveReader& archive) {
    if (is_companion(archive.name())) return add_companion(archive, companions_);
    if (is_label_file(archive.name())) return;
    std::optional<RawSample> image = read_member(archive, piece_, request_.names_only, decryption_);
    if (!image) return note_passed_over(source_, archive.name());
    images_.push_back(std::move(*image));
  }

  /// Makes a sample of each image of the group. One that has no caption of its own, and more dots in its name than
  /// another, is a further field of that one: "7.mask.png" beside "7.jpg".
  void give_samples() {
    const auto dots = [](const RawSample& image) { return std::ranges::count(field_of(image.name), '.'); };
    int64_t fewest_dots = INT64_MAX;
    for (const RawSample& image : images_) fewest_dots = std::min(fewest_dots, dots(image));
    for (RawSample& image : std::exchange(images_, {})) {
      const bool is_main = dots(image) == fewest_dots;
      const Companion* caption = find(image.name, ".txt", is_main);
      if (caption == nullptr && !is_main) continue;
      try {
        if (image.problem.empty()) complete(image, caption, is_main);
      } catch (const InputError& reason) {
        image.problem = reason.what();
      }
      sink_(std::move(image));
    }
    companions_.clear();
  }

  void complete(RawSample& sample, const Companion* caption, bool is_main) {
    const auto bytes_of = [](const Companion& file) -> std::string_view {
      if (!file.problem.empty()) throw InputError("{}", file.problem);
      return file.bytes;
    };
    const bool is_command = source_.kind == SourceKind::kCommand;
    sample.caption =
        caption != nullptr
            ? caption_in_file(bytes_of(*caption), request_.captions)
            : checked_caption(std::nullopt, is_command
                                                ? "no .txt file comes next to it, as `tar --sort=name` would put it"
                                                : "the archive has no .txt file for it");
    if (!request_.labels.uses_file()) return;
    const Companion* label = find(sample.name, request_.labels.extension(), is_main);
    if (label == nullptr) {
      throw InputError("the sample has no label in a {} file; see --label-from", request_.labels.extension());
    }
    sample.label = request_.labels.label_in_file(bytes_of(*label));
  }

  /// A group's main image also takes the file that is named by the key alone: "7.txt" for "7.input.jpg".
  const Companion* find(const std::string& image, const std::string& extension, bool is_main) {
    if (const Companion* own = find_in(companions_, image, extension)) return own;
    if (const Companion* own = find_in(strays(), image, extension)) return own;
    const auto by_key = companions_.find(std::string(key_of(image)) + extension);
    return is_main && by_key != companions_.end() ? &by_key->second : nullptr;
  }

  /// The companions that do not lie next to an image of theirs. The first call reads the archive once more. A command's
  /// output cannot be, so it has none.
  const Companions& strays() {
    if (strays_) return *strays_;
    Companions& strays = strays_.emplace();
    if (source_.kind == SourceKind::kCommand || request_.captions.only_obvious) return strays;
    Companions group;
    std::vector<std::string> claimed;  // the names, less their extensions, that the group's images look for
    const auto keep_strays = [&] {
      std::erase_if(
          group, [&](const auto& file) { return std::ranges::count(claimed, without_last_extension(file.first)) > 0; });
      strays.merge(std::exchange(group, {}));
      claimed.clear();
    };
    std::string problem;  // scan() reports it
    Grouping grouping;
    for (ArchiveReader archive(Path(source_.location), request_.password); advance(archive, problem); beat()) {
      if (grouping.starts_group(archive.name())) keep_strays();
      if (is_companion(archive.name())) add_companion(archive, group);
      if (named_like_image(archive.name())) {
        claimed.insert(claimed.end(), {archive.name(), without_last_extension(archive.name())});
      }
    }
    keep_strays();
    return strays;
  }

  const Source& source_;
  const ReadRequest& request_;
  const Sink& sink_;
  DecryptionRecord decryption_;
  int64_t piece_ = 0;
  std::vector<RawSample> images_;  ///< this and the next are of the present group
  Companions companions_;
  std::optional<Companions> strays_;
};

}  // namespace

void read_captioned_archive(const Source& source, const ReadRequest& request, const Sink& sink) {
  request.say("a caption is what the image's .txt file holds");
  ArchiveReader archive = open_archive(source, request);
  CaptionedArchive(source, request, sink).scan(archive);
}

}  // namespace throng::pack
