#include "data/pack/sources/archive_samples.hpp"

#include <algorithm>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/archives/names.hpp"

namespace throng::pack {

std::string_view key_of(std::string_view name) { return name.substr(0, name.find('.', name.rfind('/') + 1)); }
std::string field_of(std::string_view name) { return lower_case(name.substr(key_of(name).size())); }
bool is_label_file(std::string_view name) {
  const std::string field = field_of(name);
  return field == ".cls" || field == ".json";
}

ArchiveReader open_archive(const Source& source, const ReadRequest& request) {
  if (source.kind != SourceKind::kCommand) return ArchiveReader(Path(source.location), request.password);
  return ArchiveReader(ByteStream::Command{source.location, request.is_abandoned}, request.password);
}

std::optional<RawSample> read_member(ArchiveReader& archive, int64_t piece, bool names_only,
                                     DecryptionRecord& decryption) {
  RawSample member{.piece = piece, .name = archive.name(), .progress = archive.share_read()};
  bool wanted = named_like_image(member.name) || is_label_file(member.name);
  if (names_only && named_like_image(member.name)) return member;
  try {
    if (!wanted) archive.read(member.bytes, kImageSignatureBytes);
    wanted = wanted || image_format(as_bytes(member.bytes)) != ImageFormat::kNone;
    if (wanted) archive.read(member.bytes);
    if (wanted && archive.is_encrypted()) decryption.succeeded(std::ssize(member.bytes));
  } catch (const InputError& error) {
    if (dynamic_cast<const Undecryptable*>(&error) != nullptr) decryption.failed(member.name);
    member.bytes.clear();
    member.problem = error.what();
  }
  return wanted ? std::optional(std::move(member)) : std::nullopt;
}

Assembler::Assembler(const Source& source, const ReadRequest& request, const Sink& sink)
    : source_(source), request_(request), sink_(sink), stem_(source_stem(source)) {
  if (request.labels.uses_file()) layout_ = ArchiveLayout::kWebDataset;
}

void Assembler::decide(ArchiveLayout layout) {
  layout_ = layout;
  if (layout == ArchiveLayout::kFolders && request_.labels.kind() == LabelRule::Kind::kAuto) {
    request_.say("a class is the folder that holds the image");
  }
  for (RawSample& member : std::exchange(waiting_, {})) add(std::move(member));
}

void Assembler::add(RawSample&& member) {
  if (layout_ == ArchiveLayout::kUnknown) return waiting_.push_back(std::move(member));
  if (layout_ == ArchiveLayout::kFolders) return add_to_folder(std::move(member));
  if (sample_ && key_of(sample_->name) != key_of(member.name)) flush();
  if (!sample_) sample_ = RawSample{.piece = member.piece, .name = member.name, .progress = member.progress};
  if (!is_label_file(member.name)) return add_image(std::move(member));
  const std::string field = field_of(member.name);
  label_files_[field] = std::move(member);
}

void Assembler::flush() {
  if (!sample_) return;
  bool is_sample = true;
  try {
    if (!has_image_) {
      // A .json file alone may describe the whole shard, and a label's image may lie elsewhere in it.
      is_sample = label_files_.contains(".cls") && !request_.labels.uses_name() &&
                  request_.labels.extension() == ".cls" &&
                  (whole_archive() == nullptr || !contents_->image_keys.contains(std::string(key_of(sample_->name))));
      sample_->problem = "the sample has a label and no image";
    } else if (sample_->problem.empty() && !request_.labels.uses_name()) {
      sample_->label = find_label();
    }
  } catch (const InputError& reason) {
    sample_->problem = reason.what();
    if (has_captions_)
      sample_->problem +=
          "; `pack --captions` takes the .txt files as captions, and needs no labels; to `embed` the images, pass "
          "--label-from none";
  }
  if (is_sample) sink_(std::move(*sample_));
  sample_.reset();
  has_image_ = false;
  label_files_.clear();
}

void Assembler::add_to_folder(RawSample&& member) {
  if (is_label_file(member.name)) {
    if (request_.labels.uses_name()) return;
    return request_.unused_label_files.see(source_.shown, member.name, [&] { return member.bytes; });
  }
  std::string_view folder = folder_part(member.name);
  // Drop a top folder that is named like the archive, so that an archive of a folder gives that folder's classes.
  if (folder.starts_with(stem_ + '/')) folder.remove_prefix(stem_.size() + 1);
  member.label = folder.empty() ? stem_ : folder;
  member.label_is_folder = true;
  sink_(std::move(member));
}

/// Of a sample's images, the one with the fewest dots is its picture: "7.jpg", and not "7.mask.png".
void Assembler::add_image(RawSample&& member) {
  const auto dots = [](const std::string& name) { return std::ranges::count(field_of(name), '.'); };
  if (has_image_ && dots(member.name) == dots(sample_->name)) {
    sample_->problem = fmt::format("the sample has a second image ({})", member.name);
  }
  if (has_image_ && dots(member.name) >= dots(sample_->name)) return;
  has_image_ = true;
  sample_->name = std::move(member.name);
  sample_->bytes = std::move(member.bytes);
  if (!member.problem.empty()) sample_->problem = std::move(member.problem);
}

std::string Assembler::find_label() {
  const LabelRule& stated = request_.labels;
  const bool takes_json = !stated.uses_file() && !label_files_.contains(".cls") && label_files_.contains(".json");
  const std::string field = takes_json ? ".json" : stated.extension();
  if (!label_files_.contains(field)) {
    const std::string key(key_of(sample_->name));
    if (whole_archive() != nullptr && contents_->label_files.contains(key)) {
      return stated.label_in_file(contents_->label_files.at(key));
    }
    throw InputError("the sample has no label in a {} file next to it; see --label-from", field);
  }
  const RawSample& file = label_files_.at(field);
  if (!file.problem.empty()) throw InputError("{}", file.problem);
  if (stated.uses_file()) return stated.label_in_file(file.bytes);
  const std::string text = infer_label_rule(field, file.bytes);
  const LabelRule inferred(text);
  if (rule_said_.empty()) {
    request_.say("a class is " + inferred.describe());
    rule_said_ = text;
  }
  if (text != rule_said_) {
    throw InputError("its label is not where the others' are; state that with --label-from ({}, {})", text, rule_said_);
  }
  return inferred.label_in_file(file.bytes);
}

/// Reads the archive once more, the first time. Null for a command's output, and unless the user has named the label
/// files.
const Assembler::Contents* Assembler::whole_archive() {
  if (source_.kind == SourceKind::kCommand || !request_.labels.uses_file()) return nullptr;
  if (contents_) return &*contents_;
  Contents& contents = contents_.emplace();
  for (ArchiveReader archive(Path(source_.location), request_.password); archive.next(); beat()) {
    request_.takes(sample_->piece);  // throws if reading is to stop
    const std::string key(key_of(archive.name()));
    if (named_like_image(archive.name())) contents.image_keys.insert(key);
    if (field_of(archive.name()) == request_.labels.extension()) archive.read(contents.label_files[key] = {});
  }
  return &contents;
}

}  // namespace throng::pack
