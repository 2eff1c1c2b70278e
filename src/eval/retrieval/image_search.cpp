#include "eval/retrieval/image_search.hpp"

#include "comm/gather.hpp"
#include "data/pack/messages.hpp"
#include "eval/embed/caption_embedding.hpp"
#include "eval/embed/source_embedding.hpp"
#include "eval/embed/text_lines.hpp"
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

/// Returns all embeddings on every rank, and gives rank 0 an entry of `queries` for each.
std::vector<float> gather_queries(const ImageSources& sources, SourceEmbeddings& embedded, int64_t dimensions,
                                  const Communicator& ranks, std::vector<QueryResult>& queries) {
  std::vector<float> mine;
  pack::MessageExchange names(ranks);
  embedded.drain([&](const SourceEmbedding& image) {
    mine.insert(mine.end(), image.embedding.begin(), image.embedding.end());
    names.add(0, pack::with_header(image.source, image.name));
  });
  const StringTable arrived = names.deliver();
  for (int64_t query = 0; query < arrived.size(); ++query) {
    const auto source = pack::front_value<int64_t>(arrived[query]);
    const std::string name(arrived[query].substr(sizeof(int64_t)));
    queries.push_back({sources.shown_name(source, name), source, name});
  }
  return gather_rows(ranks, mine, dimensions);
}

/// Adds its `k` neighbours to each of rank 0's `queries`, whose embeddings are `rows`.
void find_neighbours(const Embeddings& rows, const EmbeddingFile& gallery, int64_t k, const SweepOptions& sweep,
                     const Communicator& ranks, const Device& device, std::vector<QueryResult>& queries) {
  std::vector<int64_t> ids;
  std::vector<double> scores;
  RetrievalOptions options{.sweep = sweep, .k = k};
  options.take = [&](const NeighbourLists& lists) {
    std::ranges::copy(gather_on_root(ranks, lists.ids), std::back_inserter(ids));
    std::ranges::copy(gather_on_root(ranks, lists.scores), std::back_inserter(scores));
  };
  const std::unique_ptr<Collectives> collectives = make_collectives(ranks, device);
  retrieve({rows, gallery, ranks, device, *collectives}, options);
  ranks.agree_on_root([&] {
    std::vector<RowName> names = RowNames({&gallery}).look_up(ids);
    for (int64_t at = 0; at < std::ssize(ids); ++at) {
      queries[at / k].neighbours.push_back({std::move(names[at]), ids[at], scores[at]});
    }
  });
}

}  // namespace

ImageSearchResults search_images(const ImageSources& queries, ImageEmbedder& embedder, const EmbeddingFile& gallery,
                                 int64_t k, const SweepOptions& sweep, const Communicator& ranks) {
  k = std::min(k, gallery.rows());
  const int64_t expected = check_images(queries, embedder, ranks, temporary_scratch());
  refuse_too_many(expected, k);
  SourceEmbeddings embedded(queries, embedder, expected, ranks, temporary_scratch());
  refuse_too_many(embedded.images(), k);
  ImageSearchResults results{.skipped = embedded.skipped()};
  const int64_t dimensions = embedder.dimensions();
  const HostEmbeddings rows("the images", gather_queries(queries, embedded, dimensions, ranks, results.queries),
                            dimensions);
  find_neighbours(rows, gallery, k, sweep, ranks, embedder.device(), results.queries);
  return results;
}

ImageSearchResults search_captions(const std::vector<std::string>& queries, TextEmbedder& embedder,
                                   const EmbeddingFile& gallery, int64_t k, const SweepOptions& sweep,
                                   const Communicator& ranks, const Device& device) {
  k = std::min(k, gallery.rows());
  refuse_too_many(std::ssize(queries), k);
  const int64_t dimensions = embedder.dimensions();
  ImageSearchResults results;
  std::vector<float> values;
  // A command line holds few captions, so one rank embeds them all.
  ranks.agree_on_root([&] {
    std::vector<TokenisedCaption> tokens;
    for (const std::string& caption : queries) {
      tokens.push_back(embedder.tokenise(caption));
      results.cut += tokens.back().was_cut ? 1 : 0;
      results.queries.push_back({.shown = caption});
    }
    values = embedder.embed(tokens);
    for (size_t i = 0; i < queries.size(); ++i) {
      require_direction(std::span(values).subspan(i * dimensions, dimensions), in_quotes(queries[i]));
    }
  });
  warn_of_cut_captions(results.cut, std::ssize(queries), "captions", embedder.context());
  const HostEmbeddings rows("the captions", gather_rows(ranks, values, dimensions), dimensions);
  find_neighbours(rows, gallery, k, sweep, ranks, device, results.queries);
  return results;
}

}  // namespace throng
