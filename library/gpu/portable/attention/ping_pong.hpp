// CDNA's main loop. A SIMD holds waves w and w + 4, and the first runs one barrier behind, so that
// one's softmax overlaps the other's MMAs. Each stores a tile that no wave is then reading:
//
//   waves 4-7   softmax(i), store K(i+1) | PV(i), QK(i+1)           | softmax(i+1), store K(i+2)
//   waves 0-3   PV(i-1), QK(i)           | softmax(i), store V(i+1) | PV(i), QK(i+1)
#pragma once

#include "gpu/arch/cdna.hpp"
#include "gpu/arch/window.hpp"
#include "gpu/portable/attention/lazy_softmax.hpp"
#include "gpu/portable/attention/ping_pong_copy.hpp"
#include "gpu/portable/attention/slices.hpp"

namespace quantkernels::gpu::portable::attention {

/// As priorities, so that the matrix unit never waits for the other wave's VALU.
enum class Phase { softmax, mma };

template <Phase phase>
QK_DEVICE void begin() {
  keep_instruction_order();
  shared_memory_barrier();
  set_priority<static_cast<int>(phase)>();
  keep_instruction_order();
}

/// Calls `read(outer, inner)` some slices before the MMAs take each, which they do in order.
template <int outers, int inners, class Read>
class ReadAhead {
 public:
  QK_DEVICE explicit ReadAhead(Read read) : read_(read) {}

  QK_DEVICE void start() { QK_UNROLL for (int index = 0; index < ahead; ++index) fetch(index); }

  /// Its last slices start `next`, if there is one.
  template <class... Next>
  QK_DEVICE auto reader(Next&... next) {
    return [&](int outer, int inner) QK_INLINED {
      const int index = outer * inners + inner;
      const Slice slice = held_[index % ahead];
      if (index + ahead < outers * inners) {
        fetch(index + ahead);
      } else {
        (next.fetch(index + ahead - outers * inners), ...);
      }
      keep_mma_order();
      return slice;
    };
  }

  QK_DEVICE void fetch(int index) { held_[index % ahead] = read_(index / inners, index % inners); }

 private:
  using Slice = std::invoke_result_t<Read, int, int>;
  static constexpr int ahead = sizeof(Slice) > 16 ? 2 : 3;

  Read read_;
  Slice held_[ahead];
};

template <class Shape, class Tile>
QK_DEVICE auto keys_ahead(Tile& keys) {
  using Mma = Shape::LogitInstruction;
  const auto read = key_slices<Shape>(keys);
  return ReadAhead<Shape::depth / slice_k<Mma>, Shape::keys / Mma::n, decltype(read)>(read);
}

template <class Shape, class Tile>
QK_DEVICE auto values_ahead(Tile& values) {
  using Mma = Shape::ValueInstruction;
  const auto read = value_slices<Shape>(values);
  return ReadAhead<Shape::value_size / Mma::n, Shape::keys / slice_k<Mma>, decltype(read)>(read);
}

/// Over the tiles of keys that are not fully masked. There must be one.
template <class Shape>
  requires Shape::ping_pongs
QK_DEVICE void attend(Softmax<Shape>& softmax, Output<Shape>& output,
                      typename Shape::Shared& shared, const Parameters& parameters,
                      const QueryTile& tile) {
  const AttentionProblem& problem = parameters.problem;
  const int end = wave_uniform(tile.keys.end);
  int step = static_cast<unsigned>(wave_uniform(tile.keys.begin)) / Shape::keys;
  KeyWalk<Shape::keys, Shape::has_scales, Shape::threads> walk(problem, tile, step);
#pragma unroll 1
  for (int ahead = 0; ahead < 3; ++ahead) {
    walk.advance(shared.table, problem, shared.tile, step + ahead);
  }
  LazySoftmax<Shape> lazy(softmax, output, shared, parameters, tile);
  const WaveQueries<Shape> queries(shared, problem, parameters.q, tile);

  const int wave = wave_uniform(thread_index()) / 64;
  const bool is_behind = wave < 4;
  const bool walks = wave >= (Shape::threads - Shape::keys) / 64;
  PingPongCopy<Shape> copy(shared, parameters, !is_behind, step);
  copy.advance(step);
  begin<Phase::mma>();
  if (is_behind) begin<Phase::mma>();
  auto first_keys = keys_ahead<Shape>(shared.keys_of(step));
  first_keys.start();
  auto scores = queries.times(shared, first_keys.reader());

  do {
    begin<Phase::softmax>();
    const auto& scales = shared.table.of(step);
    const float key_scale = scales.k_scales[0];
    const float value_scale = scales.v_scales[0];
    copy.advance(step + 1);
    if (walks) [[unlikely]]
      walk.advance(shared.table, problem, shared.tile, step + 3);
    const auto p =
        lazy.update(scores, step * Shape::keys,
                    {scales.k_scales, key_scale, !Shape::is_plain && parameters.k_scales_vary},
                    {scales.v_scales, value_scale, !Shape::is_plain && parameters.v_scales_vary});
    const Stage value_stage{shared.tiles.v, step & 1};
    const Stage key_stage{shared.tiles.k, (step + 1) & 1};
    auto values = values_ahead<Shape>(value_stage);
    auto keys = keys_ahead<Shape>(key_stage);
    values.start();

    begin<Phase::mma>();
    output.add(p, values.reader(keys), Shape::value_size);  // Skipping any would leave K unread.
    scores = queries.times(shared, keys.reader());
  } while (++step * Shape::keys < end);
  if (!is_behind) begin<Phase::mma>();
  set_priority<0>();
}

}  // namespace quantkernels::gpu::portable::attention
