#include "eval/audit/evidence.hpp"

#include <fmt/format.h>

namespace throng::audit {
namespace {

constexpr size_t kShownOfAClass = 4;
constexpr int64_t kCandidatesOfAClass = 256;

}  // namespace

Evidence::Evidence(const Summary& summary, const Findings& findings, const EmbeddedSet& set, const LabelCheck& labels,
                   IoQueue& io)
    : findings_(findings), set_(set), labels_(labels) {
  for (const KindSummary& kind : summary) {
    for (const Finding& finding : kind.worst) {
      for (const Group& group : groups_of(finding)) {
        for (const int64_t row : group.rows) thumbnails_[group.set].try_emplace(group.set->images[row].stored);
      }
    }
  }
  for (auto& [shown, thumbnails] : thumbnails_) {
    const ImageSet& source = shown->source;
    std::optional<StoredImages> shards;
    if (source.packed) shards.emplace(*source.packed, io);
    for (auto& [stored, thumbnail] : thumbnails) {
      thumbnail = make_thumbnail(shards ? shards->sample(stored).bytes : as_bytes(source.encoded[stored]));
    }
  }
}

PictureCase Evidence::case_of(const Finding& finding) const {
  PictureCase shown{fmt::format("{} Action: {}.", sentence(finding), name_of(finding.action))};
  for (const Group& group : groups_of(finding)) {
    PictureGroup& pictures = shown.groups.emplace_back(PictureGroup{group.heading, {}, group.stands_out});
    for (const int64_t row : group.rows) {
      pictures.pictures.push_back({thumbnails_.at(group.set).at(group.set->images[row].stored),
                                   Path(group.set->image_names[row]).filename().string()});
    }
  }
  return shown;
}

std::string Evidence::sentence(const Finding& finding) const {
  const std::string name = findings_.name(finding.subject);
  const std::string other = findings_.name(finding.other);
  if (!finding.subject.is_image())
    return fmt::format("{} and {} have a likeness of {:.3f}.", name, other, finding.score);
  if (finding.is_exact) return fmt::format("{} has the same bytes as {}.", name, other);
  if (finding.other.is_image()) return fmt::format("{} has a cosine of {:.4f} with {}.", name, finding.score, other);
  const Fit fit = labels_.fits[finding.subject.row];
  const std::string with_own = fmt::format("{} has a cosine of {:.3f} with its own class", name, fit.own);
  if (!fit.rival) return with_own + ".";
  return fmt::format("{}, and {:.3f} with {}.", with_own, fit.rival.cosine,
                     other.empty() ? "the nearest other" : other);
}

std::vector<Evidence::Group> Evidence::groups_of(const Finding& finding) const {
  const auto& [kind, action, subject, other, score, is_exact] = finding;
  if (!subject.is_image()) return {class_group("", subject), class_group("", other)};
  if (other.is_image()) {
    return {image_group("The copy, in ", subject, true), image_group("The other, in ", other, false)};
  }
  std::vector<Group> groups{{"The image", subject.set, {subject.row}, true}, class_group("Its class, ", subject)};
  if (other.set != nullptr) groups.push_back(class_group("Likely ", other));
  return groups;
}

Evidence::Group Evidence::image_group(const std::string& role, const Subject& image, bool stands_out) const {
  return {role + findings_.name({image.set, image.label}), image.set, {image.row}, stands_out};
}

Evidence::Group Evidence::class_group(const std::string& role, const Subject& subject) const {
  const Range all = subject.set->classes[subject.label];
  const Range rows{all.begin, std::min(all.end, all.begin + kCandidatesOfAClass)};
  Group group{fmt::format("{}{} ({})", role, findings_.name({subject.set, subject.label}), all.size()), subject.set};
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    if (row != subject.row) group.rows.push_back(row);
  }
  if (subject.set == &set_) {
    const std::vector<Fit> fits = labels_.fits[rows];
    std::ranges::stable_sort(group.rows, std::greater<>(), [&](int64_t row) {
      const double own = fits[row - rows.begin].own;
      return std::isnan(own) ? 1 : own;
    });
  }
  group.rows.resize(std::min(group.rows.size(), kShownOfAClass));
  return group;
}

}  // namespace throng::audit
