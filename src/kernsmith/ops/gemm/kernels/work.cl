// Which tile of D, and which stretch of the sum, a unit of work stands for.

typedef struct { Index batch, row, column, begin, end; } Work;

// A warp's 16 rows of a tile. The columns before `own_column` are another tile's too.
typedef struct { Index batch, row, column, own_column; } Strip;

// Tiles vary fastest, in the schedule's order; then splits of K; then the batch.
INLINE Work work_of(PARAMETERS, u32 unit, int tile_rows, int tile_columns) {
  const u32 tiles = sizes.row_tiles * sizes.column_tiles, batch = unit / tiles;
  const i32x2 tile = order(unit - batch * tiles, sizes.row_tiles, sizes.column_tiles);
  const Index begin = SPLITS_K ? (Index)(batch % (u32)sizes.splits) * sizes.split_depth : 0;
  const Index end = begin + LESSER(sizes.split_depth, sizes.depth - begin);
  const Work work = {(Index)batch, (Index)tile.x * tile_rows, (Index)tile.y * tile_columns, begin, end};
  return work;
}
