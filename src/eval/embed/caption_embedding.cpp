#include "eval/embed/caption_embedding.hpp"

#include <cstring>

#include "core/log.hpp"
#include "core/units.hpp"

namespace throng {
namespace {

constexpr int64_t kSortingBytes = 32 * kMiB;
/// The captions that a rank reads between two exchanges, and the most that wait for one batch.
constexpr int64_t kCaptionsAtOnce = 1024;

/// A record starts with this. Then come the caption's tokens or its embedding, and then its text.
struct RowHeader {
  int64_t row;
  int64_t label;
};

/// Takes captions among which equal ones follow each other, and spools each with its embedding.
class DistinctBatches {
 public:
  DistinctBatches(TextEmbedder& embedder, RecordSpool& embedded) : embedder_(embedder), embedded_(embedded) {}

  void add(const RowHeader& header, TokenisedCaption tokens, std::string_view text) {
    if (batch_.empty() && tokens.ids == last_.ids) return spool(header, last_embedding_, text);
    if (batch_.empty() || tokens.ids != batch_.back().ids) batch_.push_back(std::move(tokens));
    waiting_.push_back({header, std::ssize(batch_) - 1, std::string(text)});
    if (std::ssize(batch_) == embedder_.batch() || std::ssize(waiting_) >= kCaptionsAtOnce) flush();
  }

  void flush() {
    if (batch_.empty()) return;
    const int64_t dimensions = embedder_.dimensions();
    const std::vector<float> embeddings = embedder_.embed(batch_);
    for (const auto& [header, place, text] : waiting_) {
      const auto embedding = std::span(embeddings).subspan(place * dimensions, dimensions);
      require_direction(embedding, fmt::format("the caption in row {}", header.row));
      spool(header, embedding, text);
    }
    last_ = std::move(batch_.back());
    last_embedding_.assign(embeddings.end() - dimensions, embeddings.end());
    batch_.clear();
    waiting_.clear();
  }

 private:
  struct Waiting {
    RowHeader header;
    int64_t place;  ///< in batch_
    std::string text;
  };

  void spool(const RowHeader& header, std::span<const float> embedding, std::string_view text) {
    embedded_.add({bytes_of(header), std::as_bytes(embedding), as_bytes(text)});
  }

  TextEmbedder& embedder_;
  RecordSpool& embedded_;
  std::vector<TokenisedCaption> batch_;
  std::vector<Waiting> waiting_;
  TokenisedCaption last_;  ///< of the batch before, since more captions may equal it
  std::vector<float> last_embedding_;
};

void embed_in_order(RecordSorter& by_tokens, TextEmbedder& embedder, RecordSpool& embedded, Progress& progress) {
  DistinctBatches batches(embedder, embedded);
  by_tokens.drain([&](const SortKey& key, Bytes record) {
    const auto header = take_front<RowHeader>(record);
    TokenisedCaption tokens{std::vector<int32_t>(key[0])};
    for (int32_t& id : tokens.ids) id = take_front<int32_t>(record);
    batches.add(header, std::move(tokens), as_text(record));
    progress.update(embedded.size());
  });
  batches.flush();
}

}  // namespace

CaptionEmbeddings::CaptionEmbeddings(int64_t captions, const Read& read, TextEmbedder& embedder,
                                     const Communicator& ranks, const Path& scratch)
    : ranks_(ranks),
      owners_(captions, ranks.size()),
      dimensions_(embedder.dimensions()),
      by_row_(ranks, kSortingBytes, scratch.string() + ".sorted") {
  RecordSpool embedded(ranks, scratch.string() + ".spool");
  {
    RoutedSorter by_tokens(ranks, kSortingBytes, scratch.string() + ".tokens");
    send_by_tokens(read, embedder, by_tokens);
    Progress progress(ranks.size() > 1 ? "Embedding, on rank 0" : "Embedding", by_tokens.arrived().size());
    ranks.agree([&] { embed_in_order(by_tokens.arrived(), embedder, embedded, progress); });
  }
  send_to_rows(embedded);
}

void CaptionEmbeddings::send_by_tokens(const Read& read, const TextEmbedder& embedder, RoutedSorter& by_tokens) {
  Progress progress(ranks_.size() > 1 ? "Reading captions, on rank 0" : "Reading captions", rows().size());
  for (const Range turn : chunks({0, owners_.largest()}, kCaptionsAtOnce)) {
    const Range mine = turn.shifted(rows().begin).intersect(rows());
    for (int64_t index = mine.begin; index < mine.end; ++index) {
      const CaptionRow caption = read(index);
      const TokenisedCaption tokens = embedder.tokenise(caption.text);
      cut_ += tokens.was_cut ? 1 : 0;
      const ContentHash hash = tokens.hash();
      by_tokens.send(static_cast<int64_t>(hash.low % ranks_.size()), {tokens.ids.size(), hash.low, hash.high},
                     {bytes_of(RowHeader{caption.row, caption.label}), std::as_bytes(std::span(tokens.ids)),
                      as_bytes(caption.text)});
      progress.update(index + 1 - rows().begin);
    }
    by_tokens.exchange();
  }
  cut_ = ranks_.all_reduce(cut_, Reduction::kSum);
}

void CaptionEmbeddings::send_to_rows(const RecordSpool& embedded) {
  embedded.visit_slabs([this](int64_t /*slab*/, const std::vector<Bytes>& records) {
    for (const Bytes record : records) {
      Bytes rest = record;
      const int64_t row = take_front<RowHeader>(rest).row;
      by_row_.send(owners_.owner(row), {static_cast<uint64_t>(row)}, {record});
    }
    by_row_.exchange();
  });
  require(by_row_.arrived().size() == rows().size(), "each row must have one caption");
}

void CaptionEmbeddings::drain(const std::function<void(const CaptionRow&, std::span<const float>)>& visit) {
  std::vector<float> embedding(dimensions_);
  const size_t embedding_bytes = embedding.size() * sizeof(float);
  by_row_.arrived().drain([&](const SortKey& /*row*/, Bytes record) {
    const auto [row, label] = take_front<RowHeader>(record);
    std::memcpy(embedding.data(), record.data(), embedding_bytes);
    visit({row, label, as_text(record.subspan(embedding_bytes))}, embedding);
  });
}

void warn_of_cut_captions(int64_t cut, int64_t captions, std::string_view what, int64_t context) {
  if (cut == 0) return;
  log_warning("{} of the {} {} have more than the model's {} tokens, and are cut to that length.", cut, captions, what,
              context);
}

}  // namespace throng
