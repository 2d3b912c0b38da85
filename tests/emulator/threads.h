// One cluster's threads, as fibers, and the ways in which they wait for each other.
//
// The warp of highest priority runs until it must wait, and so does each lane of it, so that one gets as far ahead of
// another as the barriers allow. Now and then the priorities are drawn anew.

// Asynchronous operations, each as what happens when it completes, in the groups that they were committed in.
struct Groups {
  std::deque<std::vector<std::function<void()>>> groups{1};
  void add(std::function<void()> completion) { groups.back().push_back(std::move(completion)); }
  void commit() { groups.emplace_back(); }
  void await(u32 pending) {
    for (; groups.size() > pending + 1; groups.pop_front())
      for (auto& complete : groups.front()) complete();
  }
  bool is_empty() const { return std::all_of(groups.begin(), groups.end(), [](auto& group) { return group.empty(); }); }
};

// It expects all live threads if `expected` is 0. `last_no` is the phase that follows the last vote against.
struct Barrier { u32 arrived, expected; u64 phase, last_no; };
struct MBarrier { s32 expected, pending, bytes; u32 phase; };
struct Meeting { const char* name; u32 arrived; u64 phase; void* lanes[32]; };  // of lanes, at one instruction
struct Stamp { const struct Thread* writer; u64 time; bool is_in_flight; };  // the last write to 16 shared bytes

struct Block {
  dim3 index;
  u32 rank, live;
  Barrier barriers[16];
  std::vector<Stamp> stamps;
  std::map<u32, std::vector<u64>> wgmmas;  // what each warpgroup has issued
};

struct Warp {
  Block* block;
  u32 index, first_thread, ready, live, wgmmas;
  std::map<u32, Meeting> meetings;  // by their masks
  Groups products;
  bool has_fenced_products;
};

struct Thread {
  Warp* warp;
  u32 index;
  Groups copies, store_reads, store_writes;
  u64 proxy_fence_time, cluster_phase;
  bool has_awaited_launches;
};

struct Load { u32 mbarrier; std::function<void()> land; };

struct Cluster {
  std::deque<Block> blocks;
  std::deque<Warp> warps;
  std::deque<Thread> threads;
  u32 live;
  Barrier barrier;
  std::map<u32, MBarrier> mbarriers;
  std::vector<Load> loads;
} cluster;

struct Fiber { jmp_buf registers; bool has_started; } scheduler, fibers[8 * 1024], *fiber;
Thread* self;
std::mt19937 dice;
bool is_deadlocked;
void (*kernel)();

// Prints a line that ends with the offsets of the kernel's frames, which `__init__.py` turns into source lines.
void report(const char* text) {
  if (self) printf("block %u, thread %u: ", blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z), self->index);
  printf("%s @", text);
  void* frames[32];
  for (int i = 0, count = self ? backtrace(frames, 32) : 0; i < count; ++i)
    if (Dl_info found; dladdr(frames[i], &found) && strstr(found.dli_fname, ".kernel"))
      printf(" %tx", (u8*)frames[i] - (u8*)found.dli_fbase - 1);
  puts("");
}

void fail(const char* format, ...) {
  char text[400];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  report(text);
  fflush(stdout);
  _exit(1);
}
#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

u32 lane() { return self->index % 32; }
u32 cluster_rank() { return self->warp->block->rank; }
void suspend() { if (!_setjmp(fiber->registers)) _longjmp(scheduler.registers, 1); }
void wake_all() { for (Warp& warp : cluster.warps) warp.ready = warp.live; }

// `what` is a name, or a function that gives one.
template <class What, class Condition>
void wait_until(What what, Condition holds) {
  while (!holds()) {
    if (is_deadlocked) {
      if constexpr (std::is_pointer_v<What>) report((std::string("waits at ") + what).c_str());
      else report(("waits at " + what()).c_str());
    }
    self->warp->ready &= ~(1u << lane());
    suspend();
  }
}

// The last of the mask's live lanes to come calls `act`, with the operands of each lane, or null.
template <class Operands, class Action>
void converge(u32 mask, const char* name, Operands own, Action act) {
  Warp& warp = *self->warp;
  Meeting& meeting = warp.meetings[mask];
  REQUIRE(mask >> lane() & 1, "%s with the mask %x, which leaves this lane out", name, mask);
  if (!meeting.arrived) meeting = {name, 0, meeting.phase};
  REQUIRE(meeting.name == name || !strcmp(meeting.name, name), "%s, while other lanes are at %s", name, meeting.name);
  meeting.arrived |= 1u << lane(), meeting.lanes[lane()] = &own;
  const u64 phase = meeting.phase;
  wait_until(name, [&] { return meeting.phase != phase || meeting.arrived == (mask & warp.live); });
  if (meeting.phase != phase) return;
  act((Operands**)meeting.lanes);
  meeting.arrived = 0, ++meeting.phase, warp.ready = warp.live;
}

template <class Operands, class Action>
void as_whole_warp(const char* name, Operands own, Action act) {
  converge(~0u, name, own, [&](Operands** lanes) {
    REQUIRE(self->warp->live == ~0u, "%s in a warp that is not whole", name);
    act(lanes);
  });
}

void sync_warp(u32 mask, const char* name) { converge(mask, name, 0, [](int**) {}); }

u64 shuffle(u32 mask, u64 value, u32 source) {
  struct Operands { u64 value; u32 source; u64* result; };
  converge(mask, "a shuffle", Operands{value, source, &value}, [](Operands** lanes) {
    for (int i = 0; i < 32; ++i)
      if (lanes[i]) *lanes[i]->result = lanes[lanes[i]->source] ? lanes[lanes[i]->source]->value : ~0ull;
  });
  return value;
}

u32 ballot(u32 mask, bool vote) {
  u32 votes = vote;
  converge(mask, "a ballot", &votes, [](u32*** lanes) {
    u32 all = 0;
    for (int i = 0; i < 32; ++i) all |= lanes[i] ? **lanes[i] << i : 0;
    for (int i = 0; i < 32; ++i) if (lanes[i]) **lanes[i] = all;
  });
  return votes;
}

void open_if_complete(Barrier& barrier, u32 live) {
  if (barrier.arrived && barrier.arrived == (barrier.expected ? barrier.expected : live)) barrier = {0, 0, barrier.phase + 1, barrier.last_no}, wake_all();
}

void barrier(bool waits, u32 id, u32 threads) {
  REQUIRE(id < 16 && threads % 32 == 0, "there is no barrier %u of %u threads", id, threads);
  Barrier& barrier = self->warp->block->barriers[id];
  REQUIRE(!barrier.arrived || barrier.expected == threads, "threads disagree on the count of barrier %u", id);
  const u64 phase = barrier.phase;
  barrier.expected = threads, ++barrier.arrived;
  open_if_complete(barrier, self->warp->block->live);
  if (waits) wait_until("a barrier", [&] { return barrier.phase != phase; });
  else sync_warp(~0u, "bar.arrive");
}

bool all_at_barrier(bool vote, u32 id, u32 threads) {
  Barrier& meeting = self->warp->block->barriers[id % 16];
  const u64 phase = meeting.phase + 1;
  if (!vote) meeting.last_no = phase;
  barrier(true, id, threads);
  const bool all = meeting.last_no != phase;
  barrier(true, id, threads);
  return all;
}

void cluster_arrive() {
  self->cluster_phase = cluster.barrier.phase, ++cluster.barrier.arrived;
  open_if_complete(cluster.barrier, cluster.live);
}
void cluster_wait() { wait_until("the cluster's barrier", [] { return cluster.barrier.phase != self->cluster_phase; }); }

// A fiber serves one thread of each cluster in turn.
void run_fiber() {
  for (;; suspend()) {
    kernel();
    Warp& warp = *self->warp;
    REQUIRE(warp.products.is_empty(), "it ends with a wgmma in flight");
    warp.live &= ~(1u << lane()), warp.ready = warp.live;
    --warp.block->live;
    for (Barrier& barrier : warp.block->barriers) open_if_complete(barrier, warp.block->live);
    open_if_complete(cluster.barrier, --cluster.live);
  }
}

// ucontext only starts a fiber, since each of its switches is a system call.
void resume(Warp& warp, u32 lane) {
  self = &cluster.threads[warp.first_thread + lane], fiber = &fibers[warp.first_thread + lane];
  threadIdx = {self->index % blockDim.x, self->index / blockDim.x % blockDim.y, self->index / blockDim.x / blockDim.y};
  blockIdx = warp.block->index;
  if (_setjmp(scheduler.registers)) return;
  if (std::exchange(fiber->has_started, true)) _longjmp(fiber->registers, 1);
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack = {mmap(nullptr, 1 << 18, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0, 1 << 18};
  makecontext(&start, run_fiber, 0);
  setcontext(&start);
}

// A bulk load lands only when no thread can go on without one. One mbarrier's loads land together.
void land_some_loads() {
  const u32 mbarrier = cluster.loads[dice() % 4 ? 0 : dice() % cluster.loads.size()].mbarrier;
  const u32 phase = cluster.mbarriers[mbarrier].phase;
  self = nullptr;
  std::erase_if(cluster.loads, [&](Load& load) {
    return load.mbarrier == mbarrier && cluster.mbarriers[mbarrier].phase == phase && (load.land(), true);
  });
}

void run_threads() {
  std::vector<Warp*> order;
  for (Warp& warp : cluster.warps) order.push_back(&warp);
  for (u32 turns = 0, first_lane = 0; cluster.live || !cluster.loads.empty(); --turns) {
    if (!turns) std::shuffle(order.begin(), order.end(), dice), turns = 1 << (4 + dice() % 12), first_lane = dice() % 32;
    const auto next = std::find_if(order.begin(), order.end(), [](Warp* warp) { return warp->ready; });
    if (next != order.end()) resume(**next, (first_lane + std::countr_zero(std::rotr((*next)->ready, first_lane))) % 32);
    else if (!cluster.loads.empty()) land_some_loads();
    else break;
  }
  is_deadlocked = cluster.live;
  for (Warp& warp : cluster.warps) if (warp.live) resume(warp, std::countr_zero(warp.live));
  self = nullptr;
  REQUIRE(!is_deadlocked, "deadlock");
}
