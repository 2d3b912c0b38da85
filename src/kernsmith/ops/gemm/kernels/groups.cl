// Lists the groups' tiles for scheduler.cl, on the device, so that the host never waits for their sizes.
//
//   ends of the groups --one thread a span--> spans of (group, where the tile begins, where the group ends, has terms)
//
// Groups of rows have a span for every TILE rows, and the rows past the last group follow, with nothing to sum. Groups
// along K have one span each. An end is held between the one before it and the length, so no span leaves the arrays.

enum { AT_ONCE = 16 };  // ends, whose loads are in flight together

KERNEL kernsmith_groups(KERNEL_PARAMETERS) {
  BIND_ARGUMENTS
  const Index own = (Index)BLOCK * THREADS + THREAD;
  AWAIT_INPUTS();
  // The thread's span is in the first group that takes the count `so_far` past `own`. The last end, read again, adds none.
  Index group = 0, begin = 0, end = sizes.length, before = 0, last_end = 0, so_far = 0;
  ROLLED for (Index first = 0; first < sizes.groups && so_far <= own; first += AT_ONCE) {
    Index ends[AT_ONCE];
    UNROLL for (int i = 0; i < AT_ONCE; ++i) {
      const i64 given = ENDS[LESSER(first + i, sizes.groups - 1) * sizes.stride];
      ends[i] = GREATER(LESSER(given, (i64)sizes.length), 0);
    }
    UNROLL for (int i = 0; i < AT_ONCE; ++i) {
      const Index next_end = GREATER(ends[i], last_end);
      const bool is_reached = so_far <= own;
      so_far += TILE ? CEIL_DIV(next_end - last_end, GREATER(TILE, 1)) : 1;
      if (so_far <= own) group = first + i + 1, begin = next_end, before = so_far;
      else if (is_reached) end = next_end;
      last_end = next_end;
    }
  }
  if (own >= sizes.spans) return;
  GLOBAL i64* const span = SPANS + 4 * (i64)own;
  const i64 start = begin + (i64)(own - before) * TILE;
  span[0] = LESSER(group, sizes.groups - 1), span[1] = LESSER(start, (i64)end), span[2] = end, span[3] = group < sizes.groups;
}
