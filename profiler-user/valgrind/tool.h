// A Valgrind tool that hands lineheat a record of every instruction and access.
// src/sources/memtrace/live/records.rs reads what is defined here.

#ifndef LINEHEAT_TOOL_H
#define LINEHEAT_TOOL_H

#include "pub_tool_basics.h"
#include "pub_tool_tooliface.h"

// A step is an instruction or one of its accesses. A block is the steps of one of Valgrind's
// translations, and has fewer than MAX_STEPS.
enum { STEP_BITS = 12, BLOCK_BITS = 27, MAX_STEPS = 1 << STEP_BITS };

typedef enum { STEP_FETCH, STEP_READ, STEP_WRITE } StepKind;

// Records are made of 64-bit words. The first word says which of two kinds a record is.
//
// A run has the top bit clear. Its fields, from the top, are the block's number (BLOCK_BITS), the
// first step that ran, the step after the last one, and the number of addresses that follow
// (STEP_BITS each).
//
// A note has the top bit set. Its fields, from the top, are the kind (7 bits), a value (40 bits),
// and the number of words that follow (16 bits).
typedef enum {
    NOTE_PROGRAM, // the program's name
    NOTE_THREAD,  // value: the kernel's id of the thread that runs from now on
    NOTE_CODE,    // start, end, file offset, inode and path of the steps that follow
    NOTE_BLOCK,   // starts the next block
    NOTE_STEP,    // value: size * 4 + kind; the instruction's address
    NOTE_STALE,   // start and length of memory whose frames may have changed
} NoteKind;

// channel.c

// The place for the next word. The cursor is in shared memory, so that lineheat can read everything
// that a killed process wrote.
extern ULong **channel_cursor;
// The last address in the current chunk at which a record may start.
extern ULong *channel_limit;

// Takes over the inherited socket through which processes reach lineheat, and
// returns its new number.
Int channel_keep_listener(Int inherited);
// Gives this process a ring of its own.
void channel_open(void);
Bool channel_is_open(void);
// Stops tracing. From now on records are discarded, and new programs run without Valgrind.
void channel_close(void);
// Hands the current chunk to lineheat, and waits if no other chunk is free.
void channel_next_chunk(void);
// Returns once lineheat has dealt with every record so far.
void channel_drain(void);
// The number of drains so far, plus 1.
extern UInt channel_drains;
// Writes a note with `count` words and then `text`, which may be null.
void channel_note(NoteKind kind, ULong value, const ULong *words, UInt count, const HChar *text);

// instrument.c

IRSB *instrument(VgCallbackClosure *closure, IRSB *input, const VexGuestLayout *layout,
                 const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word, IRType host_word);
// Drops all translations, so that every block is described again.
void instrument_reset(void);
// Forgets the mapping that was last described. Call this when mappings change.
void instrument_forget_code(void);

// pages.c

// Whether lineheat looks up physical addresses.
extern Bool pages_watched;

void pages_before_read(Addr start, SizeT length);
void pages_before_write(Addr start, SizeT length);
// As `pages_before_write`, for a write that may come much later, or never.
void pages_may_be_written(Addr start, SizeT length);
// Reports that the pages of a range may have other frames now.
void pages_replaced(Addr start, SizeT length);
// Treats every page as not yet written.
void pages_shared_by_fork(void);

// Parts of Valgrind's core for which it installs no header.

extern SysRes VG_(do_syscall)(UWord number, RegWord, RegWord, RegWord, RegWord, RegWord, RegWord, RegWord, RegWord);
extern Int VG_(safe_fd)(Int fd);
extern SysRes VG_(am_shared_mmap_file_float_valgrind)(SizeT length, UInt protection, Int fd, Off64T offset);
extern void VG_(discard_translations)(Addr start, ULong length, const HChar *who);
extern Bool VG_(clo_trace_children);

#endif
