#include "data/pack/messages.hpp"

#include <cstring>
#include <numeric>
#include <utility>

#include "formats/images/image.hpp"

namespace throng::pack {

void append_strings(std::string& bytes, const StringTable& strings) {
  append_list(bytes, strings.bytes);
  append_list(bytes, strings.offsets);
}

StringTable take_strings(ByteReader& in) { return {take_list<std::string>(in), take_list<std::vector<int64_t>>(in)}; }

void MessageExchange::add(int64_t rank, std::string_view message) {
  append_little_endian(outgoing_[rank], static_cast<uint32_t>(message.size()));
  outgoing_[rank].append(message);
  addressees_.push_back(static_cast<int32_t>(rank));
}

StringTable MessageExchange::deliver() {
  std::string joined;
  std::vector<int64_t> send_bytes;
  for (const std::string& messages : std::exchange(outgoing_, {})) {
    joined += messages;
    send_bytes.push_back(std::ssize(messages));
  }
  std::vector<std::byte> arrived;
  const std::vector<int64_t> bytes_from = ranks_.all_to_all(as_bytes(joined), send_bytes, arrived);

  StringTable messages;
  ByteReader all(as_text(arrived), "the messages");
  for (const int64_t bytes : bytes_from) {
    const int64_t before = messages.size();
    for (ByteReader in(all.take(bytes), "a message"); !in.rest().empty();) {
      messages.push_back(in.take(in.read<uint32_t>()));
    }
    received_.push_back(messages.size() - before);
  }
  return messages;
}

void MessageExchange::reply(std::span<const std::byte> answers, int64_t answer_bytes,
                            std::span<std::byte> returned) const {
  std::vector<int64_t> send_bytes = received_;
  for (int64_t& bytes : send_bytes) bytes *= answer_bytes;
  std::vector<std::byte> arrived;
  std::vector<int64_t> next_from = ranks_.all_to_all(answers, send_bytes, arrived);
  std::exclusive_scan(next_from.begin(), next_from.end(), next_from.begin(), int64_t{0});
  for (const int32_t rank : addressees_) {
    std::memcpy(returned.data(), arrived.data() + next_from[rank], answer_bytes);
    returned = returned.subspan(answer_bytes);
    next_from[rank] += answer_bytes;
  }
}

int64_t sum_before(const Communicator& ranks, int64_t mine) {
  const std::vector<int64_t> all = ranks.all_gather(mine);
  return std::accumulate(all.begin(), all.begin() + ranks.rank(), int64_t{0});
}

}  // namespace throng::pack
