#include "diagnostics/conformance.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <ranges>

#include "core/activity.hpp"
#include "device/array.hpp"

namespace throng {
namespace {

using Formula = std::function<double(int64_t index)>;

constexpr auto kSend = Transfer::Direction::kSend;
constexpr auto kReceive = Transfer::Direction::kReceive;
constexpr std::array kFloats{DType::kBFloat16, DType::kFloat16, DType::kFloat32, DType::kFloat64};
constexpr std::array kTypes{DType::kUInt8,   DType::kInt32,   DType::kInt64,  DType::kBFloat16,
                            DType::kFloat16, DType::kFloat32, DType::kFloat64};
/// The last is a prime, and beyond the size up to which MPI libraries buffer a send.
constexpr std::array<int64_t, 3> kCounts{0, 1, 20011};
constexpr int64_t kLong = kCounts.back();

/// What `rank` sends at each index: a number that every type holds exactly.
Formula message(int64_t rank) {
  return [rank](int64_t index) { return static_cast<double>((index * 7 + rank * 13) % 251); };
}

/// At most three ranks add something to an element, so that even a bf16 sum is exact.
Formula term(int rank, int ranks) {
  return [=](int64_t index) { return (rank + index) % ranks < 3 ? static_cast<double>((index + rank) % 11 + 1) : 0.0; };
}

Formula sum_of_terms(int ranks) {
  return [ranks](int64_t index) {
    double sum = 0;
    for (int place = 0; place < std::min(3, ranks); ++place) {
      sum += term(static_cast<int>((place + ranks - index % ranks) % ranks), ranks)(index);
    }
    return sum;
  };
}

/// One check's run. A fault is noted and not thrown, so that the ranks stay in step.
struct Trial {
  const Communicator& ranks;
  const BackEnd& back_end;
  Collectives& link;
  int rank = ranks.rank();
  int size = ranks.size();
  int next = (rank + 1) % size;
  int previous = (rank + size - 1) % size;
  std::string fault = {};

  Array blank(DType type, int64_t count) const { return {back_end.device, type, count}; }

  Array filled(DType type, int64_t count, const Formula& formula) const {
    std::vector<double> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = formula(i);
    Array array = blank(type, count);
    copy(host_buffer(values), array);
    return array;
  }

  void expect(const Buffer& buffer, const Formula& formula) {
    link.synchronise();
    const std::vector<double> values = to_vector<double>(buffer);
    for (int64_t i = 0; i < buffer.size() && fault.empty(); ++i) {
      const double wanted = formula(i);
      if (values[i] == wanted || (std::isnan(values[i]) && std::isnan(wanted))) continue;
      fault = fmt::format("element {} of {}, of {} bytes each, is {} and not {}", i, buffer.size(),
                          size_of(buffer.type), values[i], wanted);
    }
  }
};

template <void (*check)(Trial&, DType, int64_t)>
void for_every_buffer(Trial& trial) {
  for (const DType type : kTypes) {
    for (const int64_t count : kCounts) check(trial, type, count);
  }
}

void sums(Trial& t, DType type, int64_t count) {
  const Array values = t.filled(type, count, term(t.rank, t.size));
  t.link.wait(t.link.all_reduce(values, Reduction::kSum));
  t.expect(values, sum_of_terms(t.size));
}

void extremes(Trial& t) {
  for (const DType type : {DType::kInt32, DType::kInt64, DType::kFloat32, DType::kFloat64}) {
    const Formula mine = [&](int64_t i) { return static_cast<double>((t.rank + i) % t.size - 1); };
    const Array largest = t.filled(type, 100, mine);
    const Array smallest = t.filled(type, 100, mine);
    t.link.wait(t.link.all_reduce(largest, Reduction::kMax));
    t.link.wait(t.link.all_reduce(smallest, Reduction::kMin));
    t.expect(largest, [&](int64_t) { return t.size - 2; });
    t.expect(smallest, [](int64_t) { return -1; });
  }
}

/// A sum must keep a NaN or an infinity, since that is how all ranks learn to skip a step.
void non_finite_sums(Trial& t) {
  const std::array special{std::numeric_limits<double>::quiet_NaN(), std::numeric_limits<double>::infinity(), -2.0};
  for (const DType type : kFloats) {
    const Array values = t.filled(type, 3, [&](int64_t i) { return t.rank == t.size - 1 ? special.at(i) : 0; });
    t.link.wait(t.link.all_reduce(values, Reduction::kSum));
    t.expect(values, [&](int64_t i) { return special.at(i); });
  }
}

void broadcasts(Trial& t, DType type, int64_t count) {
  for (const int root : {0, t.size - 1}) {
    const Array values = t.filled(type, count, message(t.rank));
    t.link.wait(t.link.broadcast(values, root));
    t.expect(values, message(root));
  }
}

void gathers(Trial& t, DType type, int64_t count) {
  count = ceil_div(count, t.size);
  const Array mine = t.filled(type, count, message(t.rank));
  const Array all = t.blank(type, count * t.size);
  t.link.wait(t.link.all_gather(mine, all));
  t.expect(all, [&](int64_t i) { return message(i / count)(i % count); });
  t.expect(mine, message(t.rank));
}

void scatters(Trial& t, DType type, int64_t count) {
  count = ceil_div(count, t.size);
  const Array all = t.filled(type, count * t.size, term(t.rank, t.size));
  const Array mine = t.blank(type, count);
  t.link.wait(t.link.reduce_scatter(all, mine));
  t.expect(mine, [&](int64_t i) { return sum_of_terms(t.size)(t.rank * count + i); });
  t.expect(all, term(t.rank, t.size));
}

void ring(Trial& t, DType type, int64_t count) {
  if (t.size == 1) return t.link.wait(t.link.exchange({}));
  const Array out = t.filled(type, count, message(t.rank));
  const Array in = t.blank(type, count);
  t.link.wait(t.link.exchange(std::array{Transfer{kSend, t.next, out}, Transfer{kReceive, t.previous, in}}));
  t.expect(in, message(t.previous));
}

/// The first and last rank trade parts of several lengths, and the others take no part.
void ordered_transfers(Trial& t) {
  if (t.size == 1 || (t.rank != 0 && t.rank != t.size - 1)) return;
  const int peer = t.size - 1 - t.rank;
  const Array out = t.filled(DType::kFloat32, kLong, message(t.rank));
  const Array in = t.blank(DType::kFloat32, kLong);
  std::vector<Transfer> transfers;
  for (const auto& [direction, array] : {std::pair{kSend, out}, std::pair{kReceive, in}}) {
    for (const Range part : {Range{0, 5}, Range{5, 5}, Range{5, 10}, Range{10, kLong}}) {
      transfers.push_back({direction, peer, array.slice(part)});
    }
  }
  t.link.wait(t.link.exchange(transfers));
  t.expect(in, message(peer));
}

void many_under_way(Trial& t) {
  std::vector<std::pair<Array, Ticket>> operations;
  for (int64_t count = kLong; count > 0; count /= 3) {
    const Array values = t.filled(DType::kFloat32, count, term(t.rank, t.size));
    operations.emplace_back(values, t.link.all_reduce(values, Reduction::kSum));
    t.link.progress();
  }
  t.link.wait(Ticket{});
  for (const auto& [values, ticket] : operations | std::views::reverse) {
    t.link.wait(ticket);
    t.expect(values, sum_of_terms(t.size));
    t.link.wait(ticket);
  }
}

/// The host never waits in here, so only the order of the streams keeps the rounds apart.
void order_with_computing(Trial& t) {
  const int64_t rounds = 8;
  const Array values = t.blank(DType::kFloat32, 16 * kLong);
  const Array kept = t.blank(DType::kFloat32, rounds);
  for (int64_t round = 0; round < rounds; ++round) {
    fill(values, static_cast<double>(round + 1));
    t.link.wait(t.link.all_reduce(values, Reduction::kSum));
    copy(values.slice({values.rows - 1, values.rows}), kept.slice({round, round + 1}));
  }
  t.expect(kept, [&](int64_t round) { return static_cast<double>((round + 1) * t.size); });
}

/// As when the head has its own ranks: each group reduces while a transfer crosses between them.
void several_groups(Trial& t) {
  const Communicator half = t.ranks.split(t.rank % 2);
  const std::unique_ptr<Collectives> group = t.back_end.make(half);
  const Array within = t.filled(DType::kFloat32, kLong, term(half.rank(), half.size()));
  const Array across = t.filled(DType::kFloat32, kLong, message(t.rank));
  const Ticket reduced = group->all_reduce(within, Reduction::kSum);
  const Ticket sent = t.link.broadcast(across, 0);
  t.link.wait(sent);
  group->wait(reduced);
  t.expect(within, sum_of_terms(half.size()));
  t.expect(across, message(0));
}

struct Check {
  const char* name;
  void (*run)(Trial&);
};

constexpr std::array kChecks{
    Check{"all-reduce: sums", for_every_buffer<sums>},        Check{"all-reduce: maximum and minimum", extremes},
    Check{"all-reduce: NaN and infinity", non_finite_sums},   Check{"broadcast", for_every_buffer<broadcasts>},
    Check{"all-gather", for_every_buffer<gathers>},           Check{"reduce-scatter", for_every_buffer<scatters>},
    Check{"exchange: around a ring", for_every_buffer<ring>}, Check{"exchange: matched in order", ordered_transfers},
    Check{"many operations under way", many_under_way},       Check{"order with computing", order_with_computing},
    Check{"several groups at once", several_groups},
};

}  // namespace

std::vector<Finding> check_collectives(const Communicator& ranks, const BackEnd& back_end) {
  const std::unique_ptr<Collectives> link = back_end.make(ranks);
  std::vector<Finding> findings;
  for (const Check& check : kChecks) {
    Trial trial{ranks, back_end, *link};
    check.run(trial);
    findings.push_back({check.name, trial.fault});
    beat();
  }
  return findings;
}

}  // namespace throng
