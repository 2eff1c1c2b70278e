// Serialises strings and plain (trivially copyable) values, for scratch files and for messages between ranks.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "comm/communicator.hpp"
#include "formats/bytes/byte_reader.hpp"
#include "io/shard_index.hpp"

namespace throng::pack {

/// The plain value at the front of `bytes`.
template <class T>
T front_value(std::string_view bytes) {
  return ByteReader(bytes, "a record").read<T>();
}

/// The bytes of `value`, followed by `text`.
template <class T>
std::string with_header(const T& value, std::string_view text = {}) {
  std::string bytes;
  append_little_endian(bytes, value);
  return bytes.append(text);
}

/// Appends a string or a vector of plain values, after its length.
template <class List>
void append_list(std::string& bytes, const List& list) {
  append_little_endian<uint64_t>(bytes, list.size());
  bytes.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof(typename List::value_type));
}

template <class List>
List take_list(ByteReader& in) {
  const auto size = in.read<uint64_t>();
  const std::string_view bytes = in.take(size * sizeof(typename List::value_type));
  List list(size, typename List::value_type{});
  bytes.copy(reinterpret_cast<char*>(list.data()), bytes.size());
  return list;
}

void append_strings(std::string& bytes, const StringTable& strings);
StringTable take_strings(ByteReader& in);

/// One all-to-all of messages of any length, which may be followed by one all-to-all of fixed-size replies.
class MessageExchange {
 public:
  explicit MessageExchange(const Communicator& ranks) : ranks_(ranks), outgoing_(ranks.size()) {}

  void add(int64_t rank, std::string_view message);
  /// Collective. Sends what was added, and returns the messages for this rank in the order of their senders.
  StringTable deliver();

  /// The same two for messages that are each one plain value.
  template <class T>
  void add_value(int64_t rank, const T& value) {
    add(rank, {reinterpret_cast<const char*>(&value), sizeof(T)});
  }
  template <class T>
  std::vector<T> deliver_values() {
    const StringTable messages = deliver();
    std::vector<T> values(messages.size());
    messages.bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }

  /// Collective. Takes an answer to each delivered message, and returns the answer to each added one.
  template <class T>
  std::vector<T> reply(const std::vector<T>& answers) const {
    std::vector<T> returned(addressees_.size());
    reply(std::as_bytes(std::span(answers)), sizeof(T), std::as_writable_bytes(std::span(returned)));
    return returned;
  }

 private:
  void reply(std::span<const std::byte> answers, int64_t answer_bytes, std::span<std::byte> returned) const;

  const Communicator& ranks_;
  std::vector<std::string> outgoing_;  ///< [ranks]
  std::vector<int32_t> addressees_;    ///< [added messages] the rank that each goes to
  std::vector<int64_t> received_;      ///< [ranks] how many messages came from each
};

/// Collective. The sum of `mine` over the lower ranks.
int64_t sum_before(const Communicator& ranks, int64_t mine);

}  // namespace throng::pack
