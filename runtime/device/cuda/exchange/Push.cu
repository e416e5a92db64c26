// An all-reduce, residual and norm of a few rows, where only latency counts. Rows are stored into
// the peers' mailboxes, and announce themselves, so each shot crosses the link once.
//
// A row has two mailboxes, which it uses in turn. A rank writes to one again only after the
// exchange between, for which every peer has sent that row from a later kernel than the one that
// emptied it.
#include "device/cuda/exchange/Rows.cuh"
#include "device/cuda/exchange/Waits.cuh"

#include <cooperative_groups.h>

namespace tpo::runtime::cuda::exchange {
namespace {

/// An SM's stores are slower than the link, so from Hopper on a cluster of blocks takes a row.
constexpr int clusterBlocks = 8;
constexpr int threadsInCluster = 128;
constexpr int threadsAlone = 512;

struct PushShared {
  uint4 cache[plan::maxPushedColumns / wideLanes];
  float warpSums[warpLanes];
};

struct RowTeam {
#if __CUDA_ARCH__ >= 900
  __device__ static int blocks() { return cooperative_groups::this_cluster().num_blocks(); }
  __device__ static void sync() { cooperative_groups::this_cluster().sync(); }
  __device__ static void rendezvous() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  }
  __device__ static float *in(int block, float *own) {
    return cooperative_groups::this_cluster().map_shared_rank(own, block);
  }
#else
  __device__ static int blocks() { return 1; }
  __device__ static void sync() { __syncthreads(); }
  __device__ static void rendezvous() { __syncthreads(); }
  __device__ static float *in(int /*block*/, float *own) { return own; }
#endif

  __device__ static int size() { return blocks() * blockDim.x; }
  __device__ static int thread() { return blockIdx.x % blocks() * blockDim.x + threadIdx.x; }

  __device__ void sum(float (&values)[1]) const {
    const int lane = threadIdx.x % warpLanes;
    const auto sumOverWarp = [](float value) {
      for (int distance = warpLanes / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(~0U, value, distance);
      return value;
    };
    const float own = sumOverWarp(values[0]);
    // Every block has started, and has read the last call's sums.
    rendezvous();
    if (lane < blocks())
      *in(lane, &memory.warpSums[thread() / warpLanes]) = own;
    sync();
    values[0] = sumOverWarp(lane < size() / warpLanes ? memory.warpSums[lane] : 0);
  }

  PushShared &memory;
};

/// One row's mailboxes, for this turn.
template <typename P>
class Mail {
public:
  __device__ Mail(const Push &call, int row, uint32_t turn) : call(call), row(row), turn(turn) {}

  __device__ void send(int receiver, int column, P packet) const {
    constexpr uint32_t otherNans = 0x7FFF7FFFU;
#pragma unroll
    for (uint32_t &word : packet.words)
      word = word == Mailbox::empty ? otherNans : word;
    store(&call.links.outboxes[receiver]->rows[turn][row][column], packet);
  }

  __device__ void sendToAll(int column, const P &packet) const {
    for (int distance = 1; distance < call.links.ranks; ++distance) {
      const int receiver = call.links.rank + distance;
      send(receiver - (receiver < call.links.ranks ? 0 : call.links.ranks), column, packet);
    }
  }

  __device__ P peek(int sender, int column) const {
    P packet;
    asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(packet.words[0]), "=r"(packet.words[1]), "=r"(packet.words[2]),
                   "=r"(packet.words[3])
                 : "l"(&call.links.inboxes[sender].rows[turn][row][column]));
    return packet;
  }

  __device__ static bool hasArrived(const P &packet) {
    bool isWhole = true;
#pragma unroll
    for (const uint32_t word : packet.words)
      isWhole &= word != Mailbox::empty;
    return isWhole;
  }

  /// A mirrored rank finds what it has sent itself, or nothing, so it goes by the time.
  __device__ void holdForLink(uint64_t sentAt) const {
    const LinkPace pace = call.links.pace;
    if (pace.hopNanos != 0)
      holdUntil(sentAt + pace.hopNanos + static_cast<uint32_t>(call.shotBytes * pace.nanosPerByte));
  }

  __device__ void empty(int sender, int column) const {
    // The same store, so that a mirrored rank has the same traffic.
    const uint32_t word = call.links.pace.hopNanos == 0 ? Mailbox::empty : 0;
    store(&call.links.inboxes[sender].rows[turn][row][column], {{word, word, word, word}});
  }

  const Push &call;
  const int row;

private:
  __device__ static void store(uint16_t *address, const P &packet) {
    asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address),
                 "r"(packet.words[0]), "r"(packet.words[1]), "r"(packet.words[2]),
                 "r"(packet.words[3]));
  }

  const uint32_t turn;
};

/// One row of all ranks' partial sums, as they arrive.
template <typename P>
struct MailedPartials {
  static constexpr int batch = 1;
  using Loaded = P;

  __device__ P load(int column) const { return P::load(mail.call.partial, mail.row, column); }

  __device__ Sums sum(int column, const P &own) const {
    const PeerLinks &links = mail.call.links;
    P packets[plan::maxDirectRanks] = {};
    mail.holdForLink(sentAt);
    awaitPeer(links, mail.call.mark, [&] {
#pragma unroll
      for (int sender = 0; sender < plan::maxDirectRanks; ++sender)
        if (sender < links.ranks && sender != links.rank)
          packets[sender] = mail.peek(sender, column);
      bool areAllHere = true;
#pragma unroll
      for (const P &packet : packets)
        areAllHere &= mail.hasArrived(packet);
      return areAllHere;
    });
    Sums total;
#pragma unroll
    for (int sender = 0; sender < plan::maxDirectRanks; ++sender)
      if (sender == links.rank)
        total += own;
      else
        total += packets[sender];
    return total;
  }

  __device__ static void finish() {}

  const Mail<P> &mail;
  uint64_t sentAt;
};

template <typename Visit>
__device__ void forEachColumn(const Push &call, Visit visit) {
  for (int column = RowTeam::thread() * wideLanes; column < call.work.columns;
       column += RowTeam::size() * wideLanes)
    visit(column);
}

__device__ uint64_t pacedNow(const Push &call) {
  return call.links.pace.hopNanos == 0 ? 0 : nowNanos();
}

/// Of a row that this rank owns, or of any in one shot.
template <typename P>
__device__ void finishRow(const Mail<P> &mail, int ownRow, RowTeam team) {
  const Push &call = mail.call;
  const bool isOneShot = !call.gathered.data;
  if (isOneShot)
    forEachColumn(
        call, [&](int column) { mail.sendToAll(column, P::load(call.partial, mail.row, column)); });
  MailedPartials<P> partials{mail, pacedNow(call)};
  addAndNorm<P>(call.work, ownRow, team, partials, team.memory.cache,
                [&](bool isSum, int column, const P &packet) {
                  if (!isOneShot && isSum == call.gathersSum)
                    mail.sendToAll(column, packet);
                });
  const uint64_t sentAt = pacedNow(call);
  forEachColumn(call, [&](int column) {
    for (int sender = 0; sender < call.links.ranks; ++sender)
      if (sender != call.links.rank)
        mail.empty(sender, column);
  });
  // It stands for the peers' rows, which take as long.
  if (!isOneShot)
    mail.holdForLink(sentAt);
}

template <typename P>
__device__ void fetchRow(const Mail<P> &mail, int owner) {
  const Push &call = mail.call;
  forEachColumn(
      call, [&](int column) { mail.send(owner, column, P::load(call.partial, mail.row, column)); });
  forEachColumn(call, [&](int column) {
    P packet;
    awaitPeer(call.links, call.mark, [&] {
      packet = mail.peek(owner, column);
      return mail.hasArrived(packet);
    });
    packet.store(call.gathered, mail.row, column);
    mail.empty(owner, column);
  });
}

template <typename P>
__global__ void __launch_bounds__(threadsAlone, 1) pushKernel(const __grid_constant__ Push call) {
  __shared__ PushShared memory;
  prefetchWeight(call.work.norm, call.work.columns);
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  if (call.startsNext)
    cudaTriggerProgrammaticLaunchCompletion();
#endif
  const RowTeam team{memory};
  for (int row = blockIdx.x / team.blocks(); row < call.rows; row += gridDim.x / team.blocks()) {
    uint32_t &nextTurn = call.links.board->turns[row];
    const uint32_t turn = nextTurn;
    const Mail<P> mail(call, row, turn);
    int owner = call.gathered.data ? 0 : call.links.rank;
    while (row >= call.ownerEnds[owner])
      ++owner;
    if (owner != call.links.rank)
      fetchRow(mail, owner);
    else
      finishRow(mail, row - (call.gathered.data && owner > 0 ? call.ownerEnds[owner - 1] : 0),
                team);
    // Every thread that has columns has used the turn by now.
    team.rendezvous();
    if (team.thread() == 0)
      nextTurn = turn ^ 1U;
  }
}

template <typename P>
void launchPushKernel(const Push &push, int mostBlocks, cudaStream_t stream) {
  const bool hasClusters = canLaunchEarly<pushKernel<P>>();
  const int64_t packets = push.work.columns / wideLanes;
  const int blocks = hasClusters
                         ? static_cast<int>(std::min<int64_t>(ceilDiv(packets, threadsInCluster),
                                                              std::min(clusterBlocks, mostBlocks)))
                         : 1;
  std::array<cudaLaunchAttribute, 3> attributes{};
  // Kernels share an SM only if they split its memory between shared memory and L1 alike.
  attributes[0].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
  attributes[0].val.sharedMemCarveout = cudaSharedmemCarveoutMaxShared;
  attributes[1].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[1].val.programmaticStreamSerializationAllowed = 1;
  attributes[2].id = cudaLaunchAttributeClusterDimension;
  attributes[2].val.clusterDim = {static_cast<unsigned>(blocks), 1, 1};
  cudaLaunchConfig_t configuration{};
  configuration.gridDim = std::min(push.rows, mostBlocks / blocks) * blocks;
  configuration.blockDim = hasClusters ? threadsInCluster : threadsAlone;
  configuration.stream = stream;
  configuration.attrs = attributes.data();
  configuration.numAttrs = hasClusters ? attributes.size() : 1;
  check(cudaLaunchKernelEx(&configuration, pushKernel<P>, push), "launch an exchange");
}

using HalfPacket = Packet<__half, wideLanes>;
using Bf16Packet = Packet<__nv_bfloat16, wideLanes>;

} // namespace

void loadPushKernel(plan::DType dtype) {
  loadKernel(dtype == plan::DType::F16 ? pushKernel<HalfPacket> : pushKernel<Bf16Packet>);
}

void launchPush(plan::DType dtype, const Push &push, int mostBlocks, cudaStream_t stream) {
  (dtype == plan::DType::F16 ? launchPushKernel<HalfPacket>
                             : launchPushKernel<Bf16Packet>)(push, mostBlocks, stream);
}

} // namespace tpo::runtime::cuda::exchange
