// A work item: one tile of rows, and the keys that they go through.
#pragma once

#include "gpu/common/split_kv.hpp"
#include "gpu/hopper/attention/schedule.hpp"

namespace quantkernels::gpu::hopper::attention {

/// One consumer's rows. They are queries of one head, or if packed, of each head of a GQA group.
struct QueryBlock {
  int head;           ///< Unless packed.
  int first_row;      ///< Past the sequence's last, for a block that only pads the tile.
  KeyRange unmasked;  ///< For all of its rows. May end before it begins.
  float scale;        ///< Q's scale × the softmax scale × log2(e); 1 if each row has its own.
};

struct Work {
  Sequence sequence;
  KeyRange live_keys;
  int kv_head;
  int first_key;  ///< Of its first tile.
  int key_tiles;  ///< At least 1, even if fully masked. 0 marks the end of the block's work.
  QueryBlock blocks[max_tile_blocks];

  QK_DEVICE int length() const { return key_tiles; }

  /// Leaves one tile, which is fully masked and reads nothing.
  QK_DEVICE void drop_keys() {
    sequence.keys = sequence.padding = first_key = 0;
    live_keys = {};
    key_tiles = 1;
    for (QueryBlock& block : blocks) block.unmasked = {};
  }
};

struct PackedWork : Work {
  /// Whose pages it checks. A tile's partitions together check all the sequence's live ones.
  KeyRange checked_keys;
  bool has_bad_page[2];  ///< Each consumer's finding
  Partials place;
};

}  // namespace quantkernels::gpu::hopper::attention
