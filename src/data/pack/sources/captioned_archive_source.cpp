// Reads an archive of images with a .txt file each: a WebDataset shard, or a tar or zip of a folder in any order.
#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>
#include <unordered_set>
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

/// Whether an image is named as an annotation of another, like "7.mask.png".
bool is_annotation(const std::string& name) {
  static constexpr std::array kFields{".mask",  ".masks", ".seg",    ".segmentation",
                                      ".depth", ".alpha", ".normal", ".label"};
  return std::ranges::count(kFields, field_of(without_last_extension(name))) > 0;
}

/// Cuts an archive into "groups": neighbours that have one WebDataset key and different names, and so may belong
/// together.
class Grouping {
 public:
  /// kSecond shows that the image before it started a group, as the last of "7.jpg", "7.txt", "7.png", "7.txt" does.
  enum class Place { kFirst, kSecond, kLater };

  /// Takes each member's name in turn.
  Place place_of(const std::string& name) {
    const Place place = find_place(name);
    if (place != Place::kLater) names_.erase(names_.begin(), names_.end() - (place == Place::kSecond ? 1 : 0));
    names_.push_back(name);
    return place;
  }

 private:
  Place find_place(const std::string& name) const {
    if (names_.empty() || key_of(name) != key_of(names_.back())) return Place::kFirst;
    const std::string& previous = names_.back();
    if (std::ranges::count(names_, name) > 0) {
      const bool follows_its_image = names_.size() > 2 && !named_like_image(name) && named_like_image(previous) &&
                                     named_like_image(names_.front()) && stem_of(previous) == stem_of(names_.front());
      return follows_its_image ? Place::kSecond : Place::kFirst;
    }
    const bool is_full = std::ssize(names_) >= kMostMembersInGroup && stem_of(name) != stem_of(previous);
    return is_full ? Place::kFirst : Place::kLater;
  }

  std::vector<std::string> names_;  ///< of the present group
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
      const Grouping::Place place = grouping.place_of(archive.name());
      if (place == Grouping::Place::kFirst) end_group(members);
      if (place == Grouping::Place::kSecond) end_group_before_last_image();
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

  void end_group_before_last_image() {
    if (images_.empty()) return;  // another rank reads this piece
    RawSample last = std::move(images_.back());
    images_.pop_back();
    give_samples();
    images_.push_back(std::move(last));
  }

  void take(ArchiveReader& archive) {
    if (is_companion(archive.name())) return add_companion(archive, companions_);
    if (is_label_file(archive.name())) return;
    std::optional<RawSample> image = read_member(archive, piece_, request_.names_only, decryption_);
    if (!image) return note_passed_over(source_, archive.name());
    images_.push_back(std::move(*image));
  }

  /// The stem of the group's image with the fewest dots, annotations aside. Empty if there is none, or several tie.
  std::string main_stem() const {
    int64_t fewest_dots = INT64_MAX;
    std::string stem;
    for (const RawSample& image : images_) {
      const int64_t dots = std::ranges::count(field_of(image.name), '.');
      if (is_annotation(image.name) || dots > fewest_dots) continue;
      if (dots < fewest_dots) stem = without_last_extension(image.name);
      if (stem != without_last_extension(image.name)) stem.clear();
      fewest_dots = dots;
    }
    return stem;
  }

  /// Makes a sample of each image of the group, except for another's annotations that have no caption of their own.
  void give_samples() {
    const std::string stem = main_stem();
    const bool has_picture = !std::ranges::all_of(images_, is_annotation, &RawSample::name);
    for (RawSample& image : std::exchange(images_, {})) {
      const bool is_main = without_last_extension(image.name) == stem;
      const Companion* caption = find(image.name, ".txt", is_main);
      if (caption == nullptr && has_picture && is_annotation(image.name)) continue;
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

  /// A group's main image also takes the file that is named by the key alone: "7.txt" for "7.input.jpg", unless
  /// a "7.jpg" lies elsewhere.
  const Companion* find(const std::string& image, const std::string& extension, bool is_main) {
    if (const Companion* own = find_in(companions_, image, extension)) return own;
    if (const Companion* own = find_in(strays(), image, extension)) return own;
    const std::string key(key_of(image));
    const auto by_key = companions_.find(key + extension);
    return is_main && !stray_images_.contains(key) && by_key != companions_.end() ? &by_key->second : nullptr;
  }

  /// The companions that do not lie next to an image of theirs. The first call reads the archive once more. A command's
  /// output cannot be, so it has none.
  const Companions& strays() {
    if (strays_) return *strays_;
    Companions& strays = strays_.emplace();
    if (source_.kind == SourceKind::kCommand || request_.captions.only_obvious) return strays;
    Companions group;
    std::unordered_set<std::string> claimed;  // the names, less their extensions, that the group's images look for
    const auto keep_strays = [&] {
      for (const std::string& name : claimed) {
        if (name == key_of(name) && !group.contains(name + ".txt")) stray_images_.insert(name);
      }
      for (const auto& [name, file] : group) {
        if (claimed.contains(without_last_extension(name))) continue;
        Companion& kept = strays.try_emplace(name, file).first->second;
        if (kept.bytes != file.bytes) kept.problem = fmt::format("several files are named {}, none next to it", name);
      }
      group.clear();
      claimed.clear();
    };
    std::string problem;  // scan() reports it
    Grouping grouping;
    for (ArchiveReader archive(Path(source_.location), request_.password); advance(archive, problem); beat()) {
      request_.takes(piece_);  // throws if reading is to stop
      if (grouping.place_of(archive.name()) == Grouping::Place::kFirst) keep_strays();
      if (is_companion(archive.name())) add_companion(archive, group);
      if (named_like_image(archive.name())) claimed.insert({archive.name(), without_last_extension(archive.name())});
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
  std::unordered_set<std::string> stray_images_;  ///< the key of each "KEY.jpg" that has no "KEY.txt" next to it
};

}  // namespace

void read_captioned_archive(const Source& source, const ReadRequest& request, const Sink& sink) {
  request.say("a caption is what the image's .txt file holds");
  ArchiveReader archive = open_archive(source, request);
  CaptionedArchive(source, request, sink).scan(archive);
}

}  // namespace throng::pack
