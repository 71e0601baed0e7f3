// A Valgrind tool that hands lineheat a record of every instruction and access.
// src/sources/memtrace/live/records.rs reads what is defined here.

#ifndef LINEHEAT_TOOL_H
#define LINEHEAT_TOOL_H

#include "pub_tool_basics.h"
#include "pub_tool_tooliface.h"

// A step is an instruction or one of its accesses, and a block is the steps of
// one translation. No block has as many steps as this.
enum { STEP_BITS = 12, BLOCK_BITS = 27, MOST_STEPS = 1 << STEP_BITS };

typedef enum { STEP_FETCH, STEP_READ, STEP_WRITE } StepKind;

// Records are made of 64-bit words. One whose top bit is clear is a run: from the
// top, a block's number, its first step, the step after its last, and how many
// addresses follow. Any other is a note: 1, a kind in the rest of the top byte, a
// value in the next 40 bits, and in the low 16 how many words follow.
typedef enum {
    NOTE_PROGRAM, // its name
    NOTE_THREAD,  // value: the kernel's id of the thread that runs from now on
    NOTE_CODE,    // start, end, file offset, inode and path of the steps that follow
    NOTE_BLOCK,   // starts the next block
    NOTE_STEP,    // value: size * 4 + kind; the instruction's address
    NOTE_STALE,   // start and length of memory whose frames may have changed
} NoteKind;

// channel.c

// Where the next word goes. It is shared, so that a killed process loses nothing.
extern ULong **channel_cursor;
// A record may start at or before this.
extern ULong *channel_limit;

// Takes over the inherited socket through which processes reach lineheat, and
// returns its new number.
Int channel_keep_listener(Int inherited);
// Gives this process a ring of its own.
void channel_open(void);
Bool channel_is_open(void);
// From now on records go nowhere, and new programs run without Valgrind.
void channel_close(void);
void channel_next_chunk(void);
// Returns once lineheat has dealt with every record so far.
void channel_drain(void);
// Counted from 1.
extern UInt channel_drains;
// `text` may be null.
void channel_note(NoteKind kind, ULong value, const ULong *words, UInt count, const HChar *text);

// instrument.c

IRSB *instrument(VgCallbackClosure *closure, IRSB *input, const VexGuestLayout *layout,
                 const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word, IRType host_word);
// Drops all translations, so that blocks are described anew.
void instrument_afresh(void);
// To be called when mappings change.
void instrument_forget_code(void);

// pages.c

// Whether lineheat looks up physical addresses.
extern Bool pages_watched;

void pages_before_read(Addr start, SizeT length);
void pages_before_write(Addr start, SizeT length);
// As `pages_before_write`, for a write that may come much later, or never.
void pages_may_be_written(Addr start, SizeT length);
void pages_replaced(Addr start, SizeT length);
void pages_shared_by_fork(void);

// Parts of Valgrind's core for which it installs no header.

extern SysRes VG_(do_syscall)(UWord number, RegWord, RegWord, RegWord, RegWord, RegWord, RegWord, RegWord, RegWord);
extern Int VG_(safe_fd)(Int fd);
extern SysRes VG_(am_shared_mmap_file_float_valgrind)(SizeT length, UInt protection, Int fd, Off64T offset);
extern void VG_(discard_translations)(Addr start, ULong length, const HChar *who);
extern Bool VG_(clo_trace_children);

#endif
