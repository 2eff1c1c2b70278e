#include "eval/retrieval/search_page.hpp"

#include <algorithm>
#include <map>

#include "core/log.hpp"
#include "eval/pages/page.hpp"
#include "eval/retrieval/found_pictures.hpp"

namespace throng {
namespace {

constexpr size_t kMostPictures = 3000;
constexpr size_t kMostProblemsShown = 3;

void warn(Page& page, const std::string& text) {
  log_warning("{}", text);
  page.warning(text);
}

std::string caption_of(const NamedNeighbour& neighbour) {
  const auto& [name, class_name] = neighbour.image;
  return fmt::format("{:.4f}\n{}{}{}", neighbour.score, class_name, class_name.empty() ? "" : "\n", name);
}

/// [results]
std::vector<std::string> query_thumbnails(const ImageSources& queries, std::span<const QueryResult> results) {
  std::map<int64_t, std::set<std::string>> names_by_source;
  for (const QueryResult& query : results) names_by_source[query.source].insert(query.name);
  std::map<std::pair<int64_t, std::string>, std::string> found;
  for (const auto& entry : names_by_source) {
    queries.read_named(entry.first, entry.second, [&](const std::string& name, Bytes bytes) {
      // Of two different images with one name, either could be meant.
      const std::string thumbnail = make_thumbnail(bytes);
      const auto [known, is_new] = found.try_emplace({entry.first, name}, thumbnail);
      if (!is_new && known->second != thumbnail) known->second.clear();
    });
  }
  std::vector<std::string> thumbnails;
  for (const QueryResult& query : results) thumbnails.push_back(found[{query.source, query.name}]);
  return thumbnails;
}

/// [results, neighbours]
std::vector<std::string> neighbour_thumbnails(const SearchPage& search, std::span<const QueryResult> results,
                                              IoQueue& io, Page& page) {
  const EmbeddingFile& gallery = search.gallery;
  std::vector<WantedPicture> wanted;
  for (const QueryResult& query : results) {
    for (const NamedNeighbour& neighbour : query.neighbours) wanted.push_back({neighbour.image.name, neighbour.row});
  }
  ImageOrigin origin = gallery.provenance() ? gallery.provenance()->images : ImageOrigin();
  if (!search.images.empty()) origin = {{search.images}, search.list_root};
  if (!gallery.has_names() || origin.sources.empty()) {
    warn(page, gallery.name() + (gallery.has_names() ? " does not say where its images are. Name them with --images."
                                                     : " has no names, so its pictures cannot be shown."));
    return std::vector<std::string>(wanted.size());
  }

  FoundPictures found = find_pictures(origin, wanted, search.password, io);
  if (const auto first = std::ranges::find(found.thumbnails, ""); first != found.thumbnails.end()) {
    found.problems.resize(std::min(found.problems.size(), kMostProblemsShown));
    std::string problems;
    for (const std::string& problem : found.problems) problems += problem + ' ';
    warn(page, fmt::format("{} of {} pictures from {} were not found, such as {}. {}Say where they are with --images.",
                           std::ranges::count(found.thumbnails, ""), wanted.size(), gallery.name(),
                           wanted[first - found.thumbnails.begin()].name, problems));
  }
  return std::move(found.thumbnails);
}

}  // namespace

std::string SearchPage::html(std::span<const QueryResult> results, IoQueue& io) const {
  const size_t length = results.front().neighbours.size();
  Page page("Nearest neighbours");
  page.paragraph(fmt::format("The {} nearest of the {} {} in {}. A score is a cosine.", length, gallery.rows(),
                             gallery.holds_captions() ? "captions" : "images", gallery.name()));
  if (!doubt.empty()) page.warning(doubt);
  if (const size_t shown = kMostPictures / (length + 1); shown < results.size()) {
    warn(page, fmt::format("Only the first {} of {} {} are shown. --out F.csv lists all.", shown, results.size(),
                           queries != nullptr ? "images" : "captions"));
    results = results.first(shown);
  }
  std::vector<std::string> of_queries;
  std::vector<std::string> of_neighbours;
  if (queries != nullptr) of_queries = query_thumbnails(*queries, results);
  if (!gallery.holds_captions()) of_neighbours = neighbour_thumbnails(*this, results, io, page);
  for (size_t index = 0; index < results.size(); ++index) {
    const QueryResult& query = results[index];
    PictureCase shown{query.shown};
    if (queries != nullptr) shown.groups.push_back({"Query", {{of_queries[index], query.name}}, /*stands_out=*/true});
    PictureGroup& neighbours = shown.groups.emplace_back(PictureGroup{"Neighbours"});
    for (size_t place = 0; place < length; ++place) {
      const NamedNeighbour& neighbour = query.neighbours[place];
      if (gallery.holds_captions()) {
        neighbours.lines.push_back(fmt::format("{:.4f}  {}", neighbour.score, neighbour.image.name));
      } else {
        neighbours.pictures.push_back({of_neighbours[index * length + place], caption_of(neighbour)});
      }
    }
    page.add(shown);
  }
  return page.html();
}

}  // namespace throng
