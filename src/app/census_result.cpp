#include "app/census_result.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "data/pack/overview.hpp"
#include "data/pack/sources/captions.hpp"

namespace throng {
namespace {

constexpr int64_t kNamesShown = 3;
constexpr std::string_view kNotLookedFor =
    "not looked for, since the set is larger than --read-limit. --verify reads every image";

std::string class_name(const DatasetInfo& dataset, int64_t label) {
  std::string name;
  visit_class_names(dataset.folder, {label, label + 1}, [&](int64_t /*label*/, std::string_view text) { name = text; });
  return name;
}

/// As "1 image" and "2 images".
std::string counted(int64_t count, std::string_view one, std::string_view several) {
  return fmt::format("{} {}", count, count == 1 ? one : several);
}

void add_line(std::string_view topic, std::string_view line, Result& result) {
  result.text += fmt::format("{:<18}{}\n", topic, line);
}

/// The range that holds `size`, among 0, 1, 2 to 4, 5 to 9, 10 to 19, 20 to 49 and so on.
Range size_range(int64_t size) {
  if (size == 0) return {0, 1};
  int64_t unit = 1;
  while (10 * unit <= size) unit *= 10;
  if (size < 2 * unit) return {unit, 2 * unit};
  return size < 5 * unit ? Range{2 * unit, 5 * unit} : Range{5 * unit, 10 * unit};
}

void add_classes(const DatasetInfo& dataset, const census::ClassSizes& sizes, Result& result) {
  const pack::Spread spread = pack::spread_of(sizes.classes_by_size);
  const double mean = static_cast<double>(spread.images) / static_cast<double>(spread.classes);
  nlohmann::json& json = result.json["images_per_class"] = {{"least", spread.least},
                                                            {"median", spread.median},
                                                            {"mean", mean},
                                                            {"most", spread.most},
                                                            {"single_image_classes", spread.single_image_classes}};
  add_line("Images per class",
           fmt::format("least {}, median {}, mean {:.1f}, most {}; {} one image", spread.least, spread.median, mean,
                       spread.most, counted(spread.single_image_classes, "class has", "classes have")),
           result);

  std::map<int64_t, int64_t> classes_from;
  for (const auto& [size, classes] : sizes.classes_by_size) classes_from[size_range(size).begin] += classes;
  for (const auto& [from, classes] : classes_from) {
    const int64_t to = size_range(from).end - 1;
    json["histogram"].push_back({{"from", from}, {"to", to}, {"classes", classes}});
    add_line(from == to ? fmt::format("  {}", from) : fmt::format("  {} to {}", from, to),
             counted(classes, "class", "classes"), result);
  }
  for (const auto& [key, extremes] : {std::pair{"smallest", &sizes.smallest}, {"largest", &sizes.largest}}) {
    std::vector<std::string> shown;
    for (const auto& [label, images] : *extremes) {
      const std::string name = class_name(dataset, label);
      json[key].push_back({{"class", name}, {"images", images}});
      shown.push_back(fmt::format("{} ({})", name, images));
    }
    add_line(fmt::format("  {}", key), fmt::format("{}", fmt::join(shown, ", ")), result);
  }
}

nlohmann::json json_of(const census::FileSizes& sizes) {
  return {{"least", sizes.least}, {"median", sizes.median}, {"mean", sizes.mean}, {"most", sizes.most}};
}

void add_files(const census::FileSizes& files, Result& result) {
  result.json["file_bytes"] = json_of(files);
  add_line("File sizes",
           fmt::format("least {}, median {}, mean {}, most {}", format_bytes(files.least), format_bytes(files.median),
                       format_bytes(static_cast<int64_t>(files.mean)), format_bytes(files.most)),
           result);
}

/// `sampled` ends both lines.
void add_pictures(const census::Pictures& pictures, const std::string& sampled, Result& result) {
  std::vector<std::string> formats;
  result.json["formats"] = nlohmann::json::object();
  for (const auto& [format, images] : pictures.formats) {
    result.json["formats"][std::string(format)] = images;
    formats.push_back(fmt::format("{} ({})", format, images));
  }
  add_line("Formats", fmt::format("{}{}", fmt::join(formats, ", "), sampled), result);

  nlohmann::json& json = result.json["pixel_sizes"] = {{"distinct", pictures.distinct_sizes},
                                                       {"unreadable", pictures.unreadable},
                                                       {"commonest", nlohmann::json::array()}};
  const auto json_of = [](ImageSize size) { return nlohmann::json{{"height", size.height}, {"width", size.width}}; };
  std::vector<std::string> commonest;
  for (const auto& [size, images] : pictures.commonest) {
    json["commonest"].emplace_back(json_of(size))["images"] = images;
    commonest.push_back(fmt::format("{} ({})", size, images));
  }
  if (!commonest.empty()) {
    json["smallest"] = json_of(pictures.smallest);
    json["largest"] = json_of(pictures.largest);
    add_line("Height x width",
             pictures.distinct_sizes == 1
                 ? fmt::format("all {}{}", pictures.smallest, sampled)
                 : fmt::format("{} sizes, from {} to {}; the commonest are {}{}", pictures.distinct_sizes,
                               pictures.smallest, pictures.largest, fmt::join(commonest, ", "), sampled),
             result);
  }
  if (pictures.unreadable > 0) {
    add_line("Unreadable", counted(pictures.unreadable, "image has", "images have") + " no size that can be read",
             result);
  }
}

void add_copies(const DatasetInfo& dataset, const census::Copies& copies, Result& result) {
  nlohmann::json& json = result.json["copies"] = {{"images", copies.surplus_images},
                                                  {"groups", copies.groups},
                                                  {"groups_across_classes", copies.groups_across_classes},
                                                  {"examples", nlohmann::json::array()}};
  if (copies.groups == 0) return add_line("Exact copies", "none", result);
  add_line("Exact copies",
           fmt::format("{} of {}; {} under more than one class", counted(copies.surplus_images, "copy", "copies"),
                       counted(copies.groups, "file", "files"),
                       counted(copies.groups_across_classes, "file is", "files are")),
           result);
  for (const census::CopyGroup& group : copies.examples) {
    nlohmann::json example{{"images", group.images}, {"across_classes", group.across_classes}};
    std::vector<std::string> shown;
    for (const auto& [label, name] : group.members) {
      const std::string its_class = class_name(dataset, label);
      example["members"].push_back({{"name", name}, {"class", its_class}});
      shown.push_back(name.starts_with(its_class + '/') ? name : fmt::format("{} (of {})", name, its_class));
    }
    json["examples"].push_back(example);
    if (const int64_t more = group.images - std::ssize(shown); more > 0) shown.push_back(fmt::format("{} more", more));
    add_line(group.across_classes ? "  across classes" : "  in one class", fmt::format("{}", fmt::join(shown, " = ")),
             result);
  }
}

void add_repeats(const census::Repeats& repeats, Result& result) {
  nlohmann::json& json = result.json["captions"]["repeats"] = {{"distinct", repeats.distinct},
                                                               {"captions", repeats.captions},
                                                               {"images", repeats.images},
                                                               {"chance", repeats.chance},
                                                               {"commonest", nlohmann::json::array()}};
  if (repeats.captions == 0) return add_line("Repeated captions", "none", result);
  add_line("Repeated captions",
           fmt::format("{} of the {} different ones, on {} images", repeats.captions, repeats.distinct, repeats.images),
           result);
  add_line("  false negatives", fmt::format("1 in {:.0f} pairs of images has the same caption", 1 / repeats.chance),
           result);
  std::vector<std::string> shown;
  for (const auto& [images, start] : repeats.commonest) {
    json["commonest"].push_back({{"caption", start}, {"images", images}});
    shown.push_back(fmt::format("{} ({})", pack::shown_caption(start), images));
  }
  add_line("  commonest", fmt::format("{}", fmt::join(shown, ", ")), result);
}

void add_captions(const census::Captions& captions, bool is_sample, Result& result) {
  const census::FileSizes& bytes = captions.bytes;
  result.json["captions"] = {{"read", captions.count}, {"bytes", json_of(bytes)}, {"repeats", nullptr}};
  add_line("Captions",
           fmt::format("{}{}; bytes: least {}, median {}, mean {:.1f}, most {}", is_sample ? "a sample of " : "",
                       captions.count, bytes.least, bytes.median, bytes.mean, bytes.most),
           result);
  if (captions.repeats) return add_repeats(*captions.repeats, result);
  add_line("Repeated captions", kNotLookedFor, result);
}

}  // namespace

Result census_result(const DatasetInfo& dataset, const census::Census& census) {
  std::vector<std::string> names(std::min(dataset.classes, kNamesShown));
  for (int64_t label = 0; label < std::ssize(names); ++label) names[label] = class_name(dataset, label);
  const int64_t bytes = dataset.blocks.first_byte.back();
  Result result{{{"kind", "dataset"},
                 {"images", dataset.images},
                 {"classes", dataset.classes},
                 {"shards", dataset.blocks.shards()},
                 {"bytes", bytes},
                 {"fingerprint", dataset.fingerprint},
                 {"images_read", census.images_read},
                 {"damage", census.damage.size()},
                 {"copies", nullptr},
                 {"has_captions", dataset.has_captions}},
                fmt::format("{}: {} images{} of {} classes ({}{}), {} in {} shards, fingerprint {}\n",
                            dataset.folder.string(), dataset.images, dataset.has_captions ? " with captions," : "",
                            dataset.classes, fmt::join(names, ", "), dataset.classes > kNamesShown ? ", ..." : "",
                            format_bytes(bytes), dataset.blocks.shards(), dataset.fingerprint)};
  const size_t heading_bytes = result.text.size();
  add_classes(dataset, census.classes, result);
  // Most sets with captions have no labels, and then the size of their one class says nothing.
  if (dataset.has_captions && dataset.classes == 1) result.text.resize(heading_bytes);
  add_files(census.files, result);
  const bool is_sample = census.images_read < dataset.images;
  add_pictures(census.pictures, is_sample ? fmt::format(", in a sample of {} images", census.images_read) : "", result);
  if (census.copies) {
    add_copies(dataset, *census.copies, result);
  } else {
    add_line("Exact copies", kNotLookedFor, result);
  }
  if (census.captions) add_captions(*census.captions, is_sample, result);
  return result;
}

}  // namespace throng
