// A wave runs all the way to its next barrier before another starts, and a lane all the way to its
// wave's next instruction. No schedule is further from lockstep, so none shows a race more readily.
#include "engine/block.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "engine/fibre.hpp"
#include "engine/lds.hpp"
#include "engine/sanitizer.hpp"

namespace simulator {
namespace {

enum class State : std::uint8_t { ready, at_instruction, at_barrier, finished };

struct Thread {
  Fibre fibre;
  unsigned id = 0;
  int lane = 0;
  State state = State::ready;
  WaveInstruction instruction = nullptr;
  void* operands = nullptr;
};

void publish(WaveOperands wave);
void publish_in_branch(WaveOperands wave) { publish(wave); }

class Block {
 public:
  std::string run(const Dispatch& launched, unsigned block_index, Order order);

  /// Runs other threads until this one can go on.
  [[gnu::always_inline]] void wait(State state) {
    Thread& waiting = *running;
    waiting.state = state;
    Thread* next = next_in_turn_ != turn_end_ ? *next_in_turn_++ : begin_turn();
    if (next == &waiting) return;
    if (next_in_turn_ < turn_end_) (*next_in_turn_)->fibre.prefetch();
    running = next;
    waiting.fibre.switch_to(next != nullptr ? next->fibre : host_);
  }

  [[noreturn]] void abandon(const char* what) {
    fault_ = "thread " + std::to_string(running->id) + ": " + what;
    running->fibre.switch_to(host_);
    __builtin_unreachable();
  }

  Dispatch dispatch{};
  unsigned index = 0;
  Thread* running = nullptr;
  Exchanged exchanged{};
  Lds lds;

 private:
  [[gnu::noinline]] Thread* begin_turn();
  bool run_instruction();
  bool take_next_wave();
  void arrange(std::vector<int>& indices, std::size_t count);
  Thread* wave() { return &threads_[waves_[wave_place_] * lanes_.size()]; }

  std::array<Thread, max_threads> threads_;
  std::deque<Pages> stacks_;
  Fibre host_;
  std::string fault_;

  Order order_ = Order::ascending;
  std::minstd_rand random_{1};  // NOLINT(*-random-generator-seed, cert-*): runs must repeat.
  std::vector<int> waves_;
  std::vector<int> lanes_;
  std::size_t wave_place_ = 0;
  std::array<Thread*, 64> turn_{};  // The lanes that run next.
  Thread** next_in_turn_ = nullptr;
  Thread** turn_end_ = nullptr;
};

[[gnu::tls_model("initial-exec")]] thread_local Block* block = nullptr;

void run_thread() {
  block->running->fibre.arrive();
  block->dispatch.kernel->run(block->dispatch.parameters);
  block->wait(State::finished);
}

void publish(WaveOperands wave) {
  Exchanged& exchanged = block->exchanged;
  exchanged.active = 0;
  for (int lane = 0; lane < 64; ++lane) {
    const auto* value = static_cast<const std::uint64_t*>(wave[lane]);
    exchanged.values[lane] = value != nullptr ? *value : ~std::uint64_t{0};
    exchanged.active |= std::uint64_t{value != nullptr} << lane;
  }
}

void Block::arrange(std::vector<int>& indices, std::size_t count) {
  indices.resize(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (order_ == Order::descending) std::ranges::reverse(indices);
  if (order_ == Order::shuffled) std::ranges::shuffle(indices, random_);
}

/// If lanes of the current wave wait at an instruction, runs it and makes them the next turn.
bool Block::run_instruction() {
  Thread* lanes = wave();
  WaveInstruction instruction = nullptr;
  for (std::size_t lane = 0; lane < lanes_.size(); ++lane) {
    const Thread& thread = lanes[lane];
    if (thread.state != State::at_instruction) continue;
    if (instruction == nullptr || thread.instruction == publish_in_branch) {
      instruction = thread.instruction;
    }
  }
  if (instruction == nullptr) return false;

  std::array<void*, 64> operands{};
  Thread** end = turn_.data();
  for (const int lane : lanes_) {
    Thread& thread = lanes[lane];
    if (thread.state != State::at_instruction) continue;
    if (thread.instruction == instruction) {
      operands[lane] = thread.operands;
      *end++ = &thread;
    } else if (instruction != publish_in_branch) {
      abandon("the wave's lanes have reached different instructions");
    }
  }
  turn_end_ = end;
  instruction(operands.data());
  return true;
}

/// Makes the next turn of the next wave that has not finished, past the barrier if need be.
bool Block::take_next_wave() {
  for (std::size_t tries = 2 * waves_.size(); tries > 0; --tries) {
    if (++wave_place_ >= waves_.size()) {
      arrange(waves_, waves_.size());
      wave_place_ = 0;
    }
    turn_end_ = turn_.data();
    for (const int lane : lanes_) {
      if (wave()[lane].state != State::finished) *turn_end_++ = &wave()[lane];
    }
    if (turn_end_ != turn_.data()) return true;
  }
  return false;
}

Thread* Block::begin_turn() {
  if (!run_instruction() && !take_next_wave()) return nullptr;
  next_in_turn_ = turn_.data() + 1;
  return turn_.front();
}

std::string Block::run(const Dispatch& launched, unsigned block_index, Order order) {
  constexpr std::size_t stack_bytes = has_address_sanitizer ? 1 << 20 : 1 << 18;
  dispatch = launched;
  index = block_index;
  order_ = order;
  fault_.clear();
  random_.seed(block_index + 1);

  const int wave_size = dispatch.chip->wave_size;
  const std::size_t lanes = round_up(dispatch.threads, wave_size);
  while (stacks_.size() < lanes) stacks_.emplace_back(stack_bytes);
  for (unsigned id = 0; id < lanes; ++id) {
    Thread& thread = threads_[id];
    thread.id = id;
    thread.lane = static_cast<int>(id) & (wave_size - 1);
    thread.state = id < dispatch.threads ? State::ready : State::finished;
    // Staggered, or the stacks' tops would compete for the same sets of the cache.
    thread.fibre.start(stacks_[id], std::size_t{id} % 64 * 64, run_thread);
  }
  arrange(lanes_, wave_size);
  waves_.resize(lanes / wave_size);
  wave_place_ = waves_.size();

  lds.open(dispatch.dynamic_lds_bytes, dispatch.chip->lds_bytes);
  take_next_wave();
  running = turn_.front();
  next_in_turn_ = turn_.data() + 1;
  host_.switch_to(running->fibre);
  if (!lds.close() && fault_.empty()) return "LDS was written past the end of a variable";
  return fault_;
}

}  // namespace

std::string run_block(const Dispatch& dispatch, unsigned index, Order order) {
  thread_local const auto own = std::make_unique<Block>();
  block = own.get();
  std::string outcome = block->run(dispatch, index, order);
  block = nullptr;
  return outcome;
}

bool is_in_kernel() { return block != nullptr; }

const Chip& chip() { return *block->dispatch.chip; }
unsigned thread_id() { return block->running->id; }
unsigned block_id() { return block->index; }
int lane_id() { return block->running->lane; }

void fault(const char* what) { block->abandon(what); }

void wait_at_barrier() { block->wait(State::at_barrier); }

void issue(WaveInstruction instruction, void* operands) {
  block->running->instruction = instruction;
  block->running->operands = operands;
  block->wait(State::at_instruction);
}

const Exchanged& exchange(std::uint64_t value) {
  issue(publish, &value);
  return block->exchanged;
}

const Exchanged& exchange_in_branch(std::uint64_t value) {
  issue(publish_in_branch, &value);
  return block->exchanged;
}

}  // namespace simulator

/// Kernels call this for the address of a `__shared__` variable.
extern "C" [[gnu::visibility("default")]] void* __emutls_get_address(
    const simulator::SharedVariable* variable) {
  return simulator::block->lds.address_of(variable);
}
