#include "eval/retrieval/image_search.hpp"

#include <cstdlib>
#include <random>

#include "comm/gather.hpp"
#include "data/pack/messages.hpp"
#include "eval/embed/source_embedding.hpp"
#include "search/retrieval.hpp"

namespace throng {
namespace {

constexpr int64_t kMostQueries = 100'000;
constexpr int64_t kMostResults = 1'000'000;

/// The same on every rank.
void refuse_too_many(int64_t queries, int64_t k) {
  if (queries <= kMostQueries && queries * k <= kMostResults) return;
  throw AgreedError(
      fmt::format("search lists up to {} neighbours of {} images in all, and {} images with -k {} are more. Embed them "
                  "with `throng embed`, and use `throng retrieve --out F.csv`.",
                  kMostResults, kMostQueries, queries, k),
      ExitStatus::kBadInput);
}

/// No rank reads another's scratch files, and a search of up to a thousand images writes none.
Path scratch_path() {
  const char* folder = std::getenv("TMPDIR");
  // Other users write there too, so the name is not one that they could know.
  const std::string name = fmt::format("throng-search-{:08x}", std::random_device()());
  return Path(folder != nullptr && *folder != '\0' ? folder : "/tmp") / name;
}

/// Returns all embeddings on every rank, and gives rank 0 an entry of `queries` for each.
std::vector<float> gather_queries(SourceEmbeddings& embedded, int64_t dimensions, const Communicator& ranks,
                                  std::vector<QueryResult>& queries) {
  std::vector<float> mine;
  pack::MessageExchange names(ranks);
  embedded.drain([&](const SourceEmbedding& image) {
    mine.insert(mine.end(), image.embedding.begin(), image.embedding.end());
    names.add(0, pack::with_header(image.source, image.name));
  });
  const StringTable arrived = names.deliver();
  for (int64_t query = 0; query < arrived.size(); ++query) {
    queries.push_back(
        {pack::front_value<int64_t>(arrived[query]), std::string(arrived[query].substr(sizeof(int64_t)))});
  }
  return gather_rows(ranks, mine, dimensions);
}

}  // namespace

ImageSearchResults search_images(const ImageSources& queries, ImageEmbedder& embedder, const EmbeddingFile& gallery,
                                 int64_t k, const SweepOptions& sweep, const Communicator& ranks) {
  k = std::min(k, gallery.rows());
  const int64_t expected = check_images(queries, embedder, ranks, scratch_path());
  refuse_too_many(expected, k);
  SourceEmbeddings embedded(queries, embedder, expected, ranks, scratch_path());
  refuse_too_many(embedded.images(), k);
  ImageSearchResults results{.skipped = embedded.skipped()};
  const int64_t dimensions = embedder.dimensions();
  const HostEmbeddings rows("the images", gather_queries(embedded, dimensions, ranks, results.queries), dimensions);

  std::vector<int64_t> ids;
  std::vector<double> scores;
  RetrievalOptions options{.sweep = sweep, .k = k};
  options.take = [&](const NeighbourLists& lists) {
    std::ranges::copy(gather_on_root(ranks, lists.ids), std::back_inserter(ids));
    std::ranges::copy(gather_on_root(ranks, lists.scores), std::back_inserter(scores));
  };
  const std::unique_ptr<Collectives> collectives = make_collectives(ranks, embedder.device());
  retrieve({rows, gallery, ranks, embedder.device(), *collectives}, options);
  ranks.agree_on_root([&] {
    std::vector<RowName> names = RowNames({&gallery}).look_up(ids);
    for (int64_t at = 0; at < std::ssize(ids); ++at) {
      results.queries[at / k].neighbours.push_back({std::move(names[at]), ids[at], scores[at]});
    }
  });
  return results;
}

}  // namespace throng
