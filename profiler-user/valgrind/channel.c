// The ring of chunks that this process shares with lineheat, and the socket that paces it. The tool
// sends a byte when a chunk is full, and lineheat sends a byte back when the chunk is free again.
// src/sources/memtrace/live/channel.rs is the other end.

#include "tool.h"

#include "pub_tool_aspacemgr.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"

enum { CHUNKS = 16, CHUNK_WORDS = 1 << 15, HEADER_WORDS = 512, MAX_TEXT_BYTES = 4096 };
enum { NO_SIGPIPE = 0x4000 };

typedef struct {
    ULong *cursor;
    // The address of `chunks` in this process, from which lineheat computes the cursor's offset.
    ULong *base;
    ULong lengths[HEADER_WORDS - 2];
    ULong chunks[CHUNKS][CHUNK_WORDS];
} Ring;

ULong **channel_cursor;
ULong *channel_limit;
UInt channel_drains = 1;

// The inherited socket through which a new process asks lineheat for a ring.
static Int listener = -1;
// This process's own socket to lineheat.
static Int pacer = -1;
static Ring *ring;
// The index of the chunk that is being filled.
static UInt chunk;
// The number of full chunks that lineheat has not freed yet.
static UInt unanswered;

// Makes a system call, and repeats it if a signal interrupts it. Returns a negative errno on
// failure.
static Word system_call(UWord number, UWord first, UWord second, UWord third, UWord fourth)
{
    SysRes result;
    do {
        result = VG_(do_syscall)(number, first, second, third, fourth, 0, 0, 0, 0);
    } while (sr_isError(result) && sr_Err(result) == VKI_EINTR);
    return sr_isError(result) ? -(Word)sr_Err(result) : (Word)sr_Res(result);
}

// Sends or receives one byte, with `*fd` attached.
static Bool pass_descriptor(UWord call, Int socket, Int *fd)
{
    struct {
        struct vki_cmsghdr header;
        Int fd;
    } control = {{sizeof(struct vki_cmsghdr) + sizeof(Int), VKI_SOL_SOCKET, VKI_SCM_RIGHTS}, *fd};
    HChar byte = 0;
    struct vki_iovec data = {&byte, 1};
    struct vki_msghdr message = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    Bool passed = system_call(call, socket, (UWord)&message, NO_SIGPIPE, 0) == 1;
    *fd = control.fd;
    return passed && *fd >= 0;
}

static void close_if_open(Int *fd)
{
    if (*fd >= 0) {
        VG_(close)(*fd);
    }
    *fd = -1;
}

Int channel_keep_listener(Int inherited)
{
    if (system_call(__NR_fcntl, inherited, VKI_F_GETFD, 0, 0) >= 0) {
        listener = VG_(safe_fd)(inherited);
        system_call(__NR_fcntl, listener, VKI_F_SETFD, 0, 0);
    }
    return listener;
}

static void start_chunk(UInt index)
{
    chunk = index;
    ring->cursor = ring->chunks[index];
    channel_limit = ring->cursor + CHUNK_WORDS - MAX_STEPS - 1;
}

// Asks lineheat for a ring, and maps it. Returns null if lineheat has stopped.
static Ring *ask_for_ring(void)
{
    Int ends[2];
    if (system_call(__NR_socketpair, VKI_AF_UNIX, VKI_SOCK_STREAM, 0, (UWord)ends) < 0) {
        VG_(umsg)("lineheat: this process is not traced: it cannot make a socket\n");
        return NULL;
    }
    pacer = VG_(safe_fd)(ends[0]);
    Bool asked = pass_descriptor(__NR_sendmsg, listener, &ends[1]);
    VG_(close)(ends[1]);
    Int memory = -1;
    if (!asked || !pass_descriptor(__NR_recvmsg, pacer, &memory)) {
        return NULL;
    }
    SysRes mapped = VG_(am_shared_mmap_file_float_valgrind)(sizeof(Ring), VKI_PROT_READ | VKI_PROT_WRITE, memory, 0);
    VG_(close)(memory);
    if (sr_isError(mapped)) {
        VG_(umsg)("lineheat: this process is not traced: it cannot map shared memory\n");
        return NULL;
    }
    return (Ring *)sr_Res(mapped);
}

void channel_open(void)
{
    // After a fork, the socket and the ring are still the parent's.
    close_if_open(&pacer);
    if (ring) {
        VG_(am_munmap_valgrind)((Addr)ring, VG_PGROUNDUP(sizeof(Ring)));
    }
    unanswered = 0;
    ring = listener >= 0 ? ask_for_ring() : NULL;
    if (!ring) {
        channel_close();
        return;
    }
    ring->base = ring->chunks[0];
    channel_cursor = &ring->cursor;
    start_chunk(0);
}

Bool channel_is_open(void)
{
    return pacer >= 0;
}

void channel_close(void)
{
    close_if_open(&pacer);
    close_if_open(&listener);
    VG_(clo_trace_children) = False;
}

static void wait_for_answers(UInt max_unanswered)
{
    while (channel_is_open() && unanswered > max_unanswered) {
        HChar answers[CHUNKS];
        Word count = system_call(__NR_read, pacer, (UWord)answers, sizeof answers, 0);
        if (count > 0) {
            unanswered -= count;
        } else {
            channel_close();
        }
    }
}

void channel_next_chunk(void)
{
    if (channel_is_open()) {
        ring->lengths[chunk] = ring->cursor - ring->chunks[chunk];
        unanswered++;
        if (system_call(__NR_sendto, pacer, (UWord) "", 1, NO_SIGPIPE) != 1) {
            channel_close();
        }
    }
    wait_for_answers(CHUNKS - 1);
    start_chunk((chunk + 1) % CHUNKS);
}

void channel_drain(void)
{
    if (channel_is_open()) {
        channel_next_chunk();
        wait_for_answers(0);
    }
    channel_drains++;
}

void channel_note(NoteKind kind, ULong value, const ULong *words, UInt count, const HChar *text)
{
    if (!channel_is_open()) {
        return;
    }
    if (ring->cursor > channel_limit) {
        channel_next_chunk();
    }
    UInt text_words = text ? (VG_MIN(VG_(strlen)(text), MAX_TEXT_BYTES) + 7) / 8 : 0;
    ULong *note = ring->cursor;
    note[0] = (0x80ULL | kind) << 56 | value << 16 | (count + text_words);
    VG_(memcpy)(note + 1, words, count * sizeof(ULong));
    if (text) {
        VG_(strncpy)((HChar *)(note + 1 + count), text, text_words * sizeof(ULong));
    }
    __atomic_store_n(&ring->cursor, note + 1 + count + text_words, __ATOMIC_RELEASE);
}
