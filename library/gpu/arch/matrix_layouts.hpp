// Which elements of a matrix tile each lane of a wave holds. Plain C++, so that tests can read it.
//
// A lane holds a grid of `rows` × `columns` elements. Its element (i, j) is the tile's
// (row(lane, i), column(lane, j)). The columns come in aligned vectors of `adjacent`.
#pragma once

namespace quantkernels::gpu::inline arch {

/// 16 × `width` on 32 lanes: A of mma.sync, and two of its B or C tiles side by side.
template <int width>
struct MmaSyncLayout {
  static constexpr int rows = 2;
  static constexpr int columns = width / 4;
  static constexpr int adjacent = width < 8 ? 1 : width / 8;
  static constexpr int row(int lane, int i) { return lane / 4 + 8 * i; }
  static constexpr int column(int lane, int j) {
    return (lane % 4 + j / adjacent * 4) * adjacent + j % adjacent;
  }
};

/// `height` × `width` on 64 lanes: A of the MFMA instructions, and their B, C and D transposed.
template <int width, int height = 16, int longest_run = 16>
struct MfmaLayout {
  static constexpr int rows = 1;
  static constexpr int columns = width * height / 64;
  static constexpr int adjacent = columns < longest_run ? columns : longest_run;
  static constexpr int row(int lane, int /*i*/) { return lane % height; }
  static constexpr int column(int lane, int j) {
    return (j / adjacent * (64 / height) + lane / height) * adjacent + j % adjacent;
  }
};

/// C and D of the fp64 one, transposed.
struct MfmaFp64SumLayout {
  static constexpr int rows = 1;
  static constexpr int columns = 4;
  static constexpr int adjacent = 1;
  static constexpr int row(int lane, int /*i*/) { return lane % 16; }
  static constexpr int column(int lane, int j) { return 4 * j + lane / 16; }
};

/// 16 × 16 on 32 lanes: A of gfx11's WMMA and its B transposed. Lanes 16 to 31 repeat the others.
struct Wmma11OperandLayout {
  static constexpr int rows = 1;
  static constexpr int columns = 16;
  static constexpr int adjacent = 8;
  static constexpr int row(int lane, int /*i*/) { return lane % 16; }
  static constexpr int column(int /*lane*/, int j) { return j; }
};

/// Its C and D transposed.
struct Wmma11SumLayout {
  static constexpr int rows = 1;
  static constexpr int columns = 8;
  static constexpr int adjacent = 1;
  static constexpr int row(int lane, int /*i*/) { return lane % 16; }
  static constexpr int column(int lane, int j) { return 2 * j + lane / 16; }
};

/// C and D of gfx12's WMMA, transposed. It serves for A and B too. With 16-bit types the
/// instruction permutes K, but alike in both, so the product is the same.
struct Wmma12Layout {
  static constexpr int rows = 1;
  static constexpr int columns = 8;
  static constexpr int adjacent = 8;
  static constexpr int row(int lane, int /*i*/) { return lane % 16; }
  static constexpr int column(int lane, int j) { return lane / 16 * 8 + j; }
};

/// 16 × 16 dot products. Four lanes share a row, and each needs the whole K of its operands.
template <int wave_size>
struct DotLayouts {
  struct C {
    static constexpr int rows = 64 / wave_size;
    static constexpr int columns = 4;
    static constexpr int adjacent = 4;
    static constexpr int row(int lane, int i) { return lane / 4 + wave_size / 4 * i; }
    static constexpr int column(int lane, int j) { return lane % 4 * 4 + j; }
  };

  /// Vector x holds the columns that lane `lane ^ x` has in C, so shuffles turn a C into an A.
  struct A {
    static constexpr int rows = C::rows;
    static constexpr int columns = 16;
    static constexpr int adjacent = 4;
    static constexpr int row(int lane, int i) { return C::row(lane, i); }
    static constexpr int column(int lane, int j) { return C::column(lane ^ (j / 4), j % 4); }
  };

  struct B {
    static constexpr int rows = C::columns;
    static constexpr int columns = A::columns;
    static constexpr int adjacent = A::adjacent;
    static constexpr int row(int lane, int i) { return C::column(lane, i); }
    static constexpr int column(int lane, int j) { return A::column(lane, j); }
  };
};

/// 16 × 16 dot products of `depth` elements, for a C that never becomes an operand. Neighbouring
/// lanes read neighbouring rows of B, which lie in different banks.
template <int wave_size, int depth>
struct ShortDotLayouts {
  struct C {
    static constexpr int rows = 64 / wave_size;
    static constexpr int columns = 4;
    static constexpr int adjacent = 1;
    static constexpr int row(int lane, int i) { return lane / 4 + wave_size / 4 * i; }
    static constexpr int column(int lane, int j) { return lane % 4 + 4 * j; }
  };

  struct A {
    static constexpr int rows = C::rows;
    static constexpr int columns = depth;
    static constexpr int adjacent = depth;
    static constexpr int row(int lane, int i) { return C::row(lane, i); }
    static constexpr int column(int /*lane*/, int j) { return j; }
  };

  struct B : A {
    static constexpr int rows = C::columns;
    static constexpr int row(int lane, int i) { return C::column(lane, i); }
  };
};

}  // namespace quantkernels::gpu::inline arch
